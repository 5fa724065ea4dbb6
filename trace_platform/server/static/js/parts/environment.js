// The control that chooses the environment.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { changed, params } from "../core/location.js";
import { windowQuery } from "../core/window.js";
import { icon } from "./icons.js";
import { loaded } from "./states.js";

export function environmentPicker() {
  const { environment: chosen = [] } = params("environment");
  const popup = h("div.popup");
  const choice = (environment, label, isChosen) =>
    h("a", { href: changed({ environment }), "aria-current": isChosen && "true" }, label);
  const list = (names, note) =>
    h(
      "nav",
      { "aria-label": "Environments" },
      choice(null, "All environments", !chosen.length),
      names.map((name) => choice(name, name, chosen.includes(name))),
      note && h("span.note", note),
    );

  function drawChoices({ rows }) {
    const names = rows.map((row) => row.environment).filter(Boolean);
    return list(names, !names.length && "No span in this window has deployment.environment.name.");
  }
  // Fetched on opening, so that no page waits for it.
  function ontoggle({ target }) {
    if (!target.open) return;
    const answer = get("/v1/stats/spans", { ...windowQuery(), group_by: "environment" });
    fill(
      popup,
      loaded(answer, drawChoices, (error) => list([], error.message)),
    );
  }
  return h(
    "details.menu",
    { ontoggle },
    h(
      "summary.button",
      { id: "environment", class: chosen.length > 0 && "chosen", title: "Environment" },
      h("span.clipped", chosen.join(", ") || "All environments"),
      icon("down"),
    ),
    popup,
  );
}
