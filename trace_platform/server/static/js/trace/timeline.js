// Above the waterfall: a map of the whole trace, and the ruler of the part in view.

import { brush } from "../charts/brush.js";
import { multiples, roundStep } from "../charts/scales.js";
import { colorOf } from "../core/colors.js";
import { fill, h, onWidth } from "../core/dom.js";
import * as format from "../core/format.js";

const MAP_HEIGHT = 44;
const ERROR_COLOR = "#e5484d";

export function minimap(view) {
  const { spans } = view.trace;
  const length = view.whole[1];
  const canvas = h("canvas");
  const [before, after] = [
    h("div.shade", { style: { left: 0 } }),
    h("div.shade", { style: { right: 0 } }),
  ];
  const map = h(
    "div.minimap",
    { title: "Drag to zoom; double-click to see all", ondblclick: () => view.zoom(...view.whole) },
    canvas,
    before,
    after,
  );

  function shade() {
    before.style.width = `${(100 * view.range[0]) / length}%`;
    after.style.width = `${100 - (100 * view.range[1]) / length}%`;
  }

  function paint(width) {
    Object.assign(canvas, {
      width: width * devicePixelRatio,
      height: MAP_HEIGHT * devicePixelRatio,
    });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const pitch = Math.min((MAP_HEIGHT - 8) / spans.length, 5);
    for (const span of spans.filter((each) => each.isPlaced).sort((a, b) => a.failed - b.failed)) {
      pen.fillStyle = span.failed ? ERROR_COLOR : colorOf(span.service);
      pen.fillRect(
        (span.from / length) * width,
        4 + span.index * pitch,
        Math.max(((span.to - span.from) / length) * width, 2),
        Math.max(pitch - 1, 1),
      );
    }
  }

  view.on("zoom", shade);
  shade();
  return onWidth(
    brush(map, (from, to) => view.zoom(from * length, to * length)),
    paint,
  );
}

export function ruler(view) {
  const element = h("div.ruler", { title: "Drag to zoom" });
  function draw() {
    const [from, to] = view.range;
    const step = Math.max(roundStep((to - from) / Math.max(element.clientWidth / 70, 1)), 1);
    fill(
      element,
      multiples(step, from, to)
        .filter((time) => view.place(time) < 94)
        .map((time) =>
          h("span.tick", { style: { left: `${view.place(time)}%` } }, format.offset(time, step)),
        ),
    );
  }
  const timeAt = (share) => view.range[0] + share * (view.range[1] - view.range[0]);
  view.on("zoom", draw);
  return onWidth(
    brush(element, (from, to) => view.zoom(timeAt(from), timeAt(to))),
    draw,
  );
}
