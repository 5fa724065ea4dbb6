// The edge between the waterfall and the details, which sets how wide the details are.

import { h } from "../core/dom.js";

const [LEAST, USUAL, WIDE, MOST] = [20, 31, 62, 80];
const KEY_STEP = 5;

/** In percent of the page. It lasts from trace to trace. */
let share = USUAL;

function resize(next) {
  share = Math.min(Math.max(next, LEAST), MOST);
  document.documentElement.style.setProperty("--details-width", `${share}%`);
  document.querySelector(".splitter").setAttribute("aria-valuenow", Math.round(share));
}

export const toggleWidth = () => resize(share < WIDE ? WIDE : USUAL);

export function splitter() {
  const edge = h("div.splitter", {
    role: "separator",
    tabindex: 0,
    title: "Drag to resize",
    "aria-label": "Width of the details",
    "aria-orientation": "vertical",
    "aria-valuenow": Math.round(share),
    onpointerdown: (event) => edge.setPointerCapture(event.pointerId),
    onpointermove(event) {
      if (!edge.hasPointerCapture(event.pointerId)) return;
      const { right, width } = edge.parentNode.getBoundingClientRect();
      resize((100 * (right - event.clientX - edge.offsetWidth / 2)) / width);
    },
    onkeydown(event) {
      const by = { ArrowLeft: KEY_STEP, ArrowRight: -KEY_STEP }[event.key];
      if (!by || event.altKey || event.metaKey) return;
      event.preventDefault();
      resize(share + by);
    },
  });
  return edge;
}
