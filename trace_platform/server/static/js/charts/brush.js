import { h } from "../core/dom.js";

const LEAST_DRAG = 5;

/** Dragging across the element marks a stretch, then calls `chosen` with its ends from 0 to 1. */
export function brush(element, chosen) {
  element.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const box = element.getBoundingClientRect();
    const share = (event) => Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
    const ends = (event) => [share(down), share(event)].sort((a, b) => a - b);
    const isDrag = (event) => Math.abs(event.clientX - down.clientX) >= LEAST_DRAG;
    const mark = h("div.brush");
    const drag = new AbortController();
    const on = (name, listener) => addEventListener(name, listener, { signal: drag.signal });
    drag.signal.addEventListener("abort", () => mark.remove());

    on("pointermove", (event) => {
      if (!isDrag(event)) return;
      const [from, to] = ends(event);
      Object.assign(mark.style, { left: `${100 * from}%`, width: `${100 * (to - from)}%` });
      element.append(mark);
    });
    on("pointercancel", () => drag.abort());
    on("pointerup", (event) => {
      drag.abort();
      const [from, to] = ends(event);
      if (isDrag(event) && from < to) chosen(from, to);
    });
  });
  return element;
}
