// What is selected, folded, found and zoomed in one trace. The parts that draw it listen here.

import { param, remember } from "../core/location.js";
import { searchText } from "./otlp.js";

export class TraceView extends EventTarget {
  folded = new Set();
  matches = new Set();
  selected = null;

  constructor(trace) {
    super();
    this.trace = trace;
    this.whole = [0, trace.length || 1];
    this.selected = trace.spans.find((span) => span.key === param("span")) ?? null;
    const [from, to] = param("zoom").split("-").map(Number);
    this.range = from < to && to <= trace.length ? [from, to] : this.whole;
    this.find(param("find"));
    this.#refold();
  }

  /** Events: `rows`, `zoom`, `select` and `find`. */
  on(names, listener) {
    for (const name of names.split(" ")) this.addEventListener(name, listener);
  }

  select(span) {
    this.selected = span;
    let wasHidden = false;
    for (let above = span?.parent; above; above = above.parent)
      wasHidden = this.folded.delete(above) || wasHidden;
    if (wasHidden) this.#refold();
    this.#changed("select", { span: span?.key });
  }

  /** Selects the next span, or with -1 the one before, that passes the test. It wraps around. */
  selectNext(test, direction = 1) {
    const { spans } = this.trace;
    const at = this.selected?.index ?? -1;
    const found =
      direction > 0
        ? (spans.find((span) => span.index > at && test(span)) ?? spans.find(test))
        : (spans.findLast((span) => span.index < at && test(span)) ?? spans.findLast(test));
    if (found) this.select(found);
  }

  toggle(span) {
    if (!this.folded.delete(span)) this.folded.add(span);
    this.#refold();
  }

  /** Roots stay open, or nothing would be left to see. */
  foldAll(fold) {
    this.folded = new Set(
      this.trace.spans.filter((span) => fold && span.parent && span.children.length),
    );
    this.#refold();
  }

  find(text) {
    this.sought = text;
    const wanted = text.trim().toLowerCase();
    this.matches = new Set(
      wanted ? this.trace.spans.filter((span) => searchText(span).includes(wanted)) : [],
    );
    this.#changed("find", { find: text });
  }

  zoom(from, to) {
    const start = Math.min(Math.max(Math.floor(from), 0), this.whole[1] - 1);
    this.range = [start, Math.min(Math.max(Math.ceil(to), start + 1), this.whole[1])];
    this.#changed("zoom", { zoom: this.isZoomed && this.range.join("-") });
  }

  zoomTo(span) {
    const margin = (span.to - span.from) * 0.03;
    if (span.isPlaced && span.duration) this.zoom(span.from - margin, span.to + margin);
  }

  get isZoomed() {
    return this.range[0] > 0 || this.range[1] < this.whole[1];
  }

  /** Where a time lies across the timeline, in percent. */
  place(time) {
    return (100 * (time - this.range[0])) / (this.range[1] - this.range[0]);
  }

  #refold() {
    const { spans } = this.trace;
    this.rows = [];
    for (let at = 0; at < spans.length; at += this.folded.has(spans[at]) ? spans[at].size : 1)
      this.rows.push(spans[at]);
    this.#changed("rows", {});
  }

  #changed(name, query) {
    remember(query);
    this.dispatchEvent(new Event(name));
  }
}
