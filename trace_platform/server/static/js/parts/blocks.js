// The small pieces that every page is made of.

import { colorOf } from "../core/colors.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toService } from "../core/links.js";
import { changed, params } from "../core/location.js";
import { icon } from "./icons.js";

export function heading(title, note, ...actions) {
  document.title = `${title} · trace-platform`;
  const words = h("div.words", h("h1", { title }, title), note && h("div.note", note));
  return h("div.heading", words, h("div.actions", actions));
}

export const card = (title, body, ...actions) =>
  h("section.card", h("header", h("h2", title), h("div.actions", actions)), body);

/** From `[label, text, isBad]`. */
export const tiles = (...figures) =>
  h(
    "dl.tiles",
    figures.map(([label, text, isBad]) =>
      h("div.card", h("dt", label), h("dd", { class: Boolean(isBad) && "bad" }, text)),
    ),
  );

export const dot = (color) => h("span.dot", { style: { background: color } });

export const serviceName = (name) => name || "(no service)";

export const named = (name, href) =>
  h(
    href ? "a.named" : "span.named",
    { href, title: name },
    dot(colorOf(name)),
    h("span", serviceName(name)),
  );

export const serviceLink = (name, window) => named(name, name && toService(name, window));

export const errorBadge = (errors) =>
  errors > 0 && h("span.badge.bad", format.plural(errors, "error"));

export const errorShare = (errors, total) =>
  h(
    errors > 0 ? "span.bad" : "span.muted",
    { title: format.plural(errors, "error") },
    format.percent(errors / (total || 1)),
  );

/** A figure beside a bar of its share of the greatest. */
export const meter = (text, share) =>
  h(
    "span.meter",
    h("span.track", h("span", { style: { width: `${100 * (share || 0)}%` } })),
    h("span", text),
  );

export const greatest = (values) => values.reduce((most, each) => Math.max(most, each ?? 0), 0);
export const sum = (rows, name) => rows.reduce((total, row) => total + (row[name] ?? 0), 0);

/** A link for each value of a parameter, which takes that value away. */
export const chips = (name) => labelledChips(name, (value) => `${name}: ${value}`);

export function labelledChips(name, label) {
  const values = params(name)[name] ?? [];
  return values.map((value) =>
    h(
      "a.badge",
      {
        href: changed({ [name]: values.filter((each) => each !== value) }),
        title: `Remove: ${label(value)}`,
      },
      h("span.clipped", label(value)),
      icon("close"),
    ),
  );
}

export const button = (label, onclick, properties) =>
  h("button", { type: "button", onclick, ...properties }, label);

export const iconButton = (name, label, onclick, id) =>
  button(icon(name), onclick, { id, class: "plain", title: label, "aria-label": label });

/** Browsers offer the clipboard only on HTTPS and on localhost. */
export function copyButton(text, label = "Copy") {
  const control = iconButton("copy", label, async () => {
    await navigator.clipboard.writeText(text);
    fill(control, icon("check"));
    setTimeout(() => fill(control, icon("copy")), 1200);
  });
  return Boolean(navigator.clipboard) && control;
}

/** From `[value, label]`. */
export const select = (properties, options, chosen) =>
  h(
    "select",
    properties,
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );

const LONG_TEXT = 1500;

/** Long text starts cut short, so that a huge value neither buries nor slows the page. */
export function longText(text, shown = LONG_TEXT) {
  if (text.length <= shown) return h("span.text", text);
  const more = button(`Show all ${format.count(text.length)} characters`, () => fill(whole, text), {
    class: "link",
  });
  const whole = h("span.text", text.slice(0, shown), "… ", more);
  return whole;
}
