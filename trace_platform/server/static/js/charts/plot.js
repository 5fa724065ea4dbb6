// What charts over time share: axes, a tooltip, and dragging to narrow the window.

import { fill, h, onWidth, svg } from "../core/dom.js";
import { changed, go } from "../core/location.js";
import { between } from "../core/window.js";
import { brush } from "./brush.js";
import { timeTicks } from "./scales.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [62, 20, 10, 28];

/**
 * `marks(x, y)` draws, given the functions from a time and from a value to pixels.
 * `probe({left, top, time}, x, y)` gives what is under the pointer, as `{left, tip, href}`.
 */
export function plot({ label, start, end, scale, show, marks, probe, unit, height = 190 }) {
  const holder = h("div.plot", {
    role: "img",
    "aria-label": label,
    style: { height: `${height}px` },
  });
  return onWidth(holder, (width) => {
    const [across, down] = [width - LEFT - RIGHT, height - TOP - BOTTOM];
    const x = (time) => ((time - start) / (end - start)) * across;
    const y = (value) => (1 - scale.share(value)) * down;
    const timeAt = (share) => start + share * (end - start);
    const [tip, rule] = [h("div.tip", { hidden: true }), h("div.rule", { hidden: true })];
    let found = null;
    let dragged = false;

    function point(event) {
      const box = area.getBoundingClientRect();
      const [left, top] = [event.clientX - box.left, event.clientY - box.top];
      found =
        event.type === "pointerleave"
          ? null
          : probe({ left, top, time: timeAt(left / across) }, x, y);
      tip.hidden = rule.hidden = !found;
      area.classList.toggle("linked", Boolean(found?.href));
      if (!found) return;
      fill(tip, found.tip).classList.toggle("flipped", found.left > across / 2);
      tip.style.left = rule.style.left = `${found.left}px`;
    }

    const area = h(
      "div.area",
      {
        style: { inset: `${TOP}px ${RIGHT}px ${BOTTOM}px ${LEFT}px` },
        onpointermove: point,
        onpointerdown: point,
        onpointerleave: point,
        onclick: () => !dragged && found?.href && go(found.href),
      },
      rule,
      tip,
    );
    brush(area, (from, to) => {
      dragged = true;
      go(changed(between(timeAt(from), timeAt(to), unit)));
    });

    fill(
      holder,
      svg(
        "svg",
        { width, height },
        svg(
          "g",
          { transform: `translate(${LEFT} ${TOP})` },
          scale.ticks.map((value) => [
            svg("line.grid", { x2: across, y1: y(value), y2: y(value) }),
            svg("text", { x: -8, y: y(value) + 4, "text-anchor": "end" }, show(value)),
          ]),
          timeTicks(start, end, Math.max(across / 70, 2)).map(([time, text]) =>
            svg("text", { x: x(time), y: down + 18, "text-anchor": "middle" }, text),
          ),
          marks(x, y),
        ),
      ),
      area,
    );
  });
}
