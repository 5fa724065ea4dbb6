// The button that keeps a trace beyond its retention, and releases it again.

import { call } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { pageSignal } from "../core/location.js";
import { button } from "./blocks.js";
import { icon } from "./icons.js";
import { notice } from "./states.js";

/** Gives the button, and a place for what goes wrong. */
export function keeping(traceId) {
  const url = `/v1/kept-traces/${traceId}`;
  const signal = pageSignal();
  const control = h("span");
  const problem = h("div", { hidden: true });

  async function send(method, token) {
    try {
      fill(control, drawButton(await call(method, url, { token, signal })));
      problem.hidden = true;
      if (method !== "GET") control.firstChild.focus();
    } catch (error) {
      if (signal.aborted) return;
      const isRefused = [401, 403].includes(error.status) && method !== "GET";
      const content = isRefused
        ? tokenForm(method, token && error.message)
        : notice(`Keeping this trace is not possible now. ${error.message}`);
      fill(problem, content).hidden = false;
      problem.querySelector("input")?.focus();
    }
  }

  function drawButton({ kept, until }) {
    const title = until ? `Kept until ${format.moment(until)}` : "Kept until it is released";
    return kept
      ? button([icon("check"), "Kept: release"], () => send("DELETE"), { title })
      : button("Keep", () => send("PUT"), { title: "Keep this trace beyond its retention" });
  }

  // A session may only read, so the token goes with this one request and is not stored.
  function tokenForm(method, refusal) {
    const token = h("input", {
      type: "password",
      placeholder: "Admin token",
      "aria-label": "Admin token",
      autocomplete: "off",
      required: true,
    });
    function onsubmit(event) {
      event.preventDefault();
      send(method, token.value.trim());
    }
    return h(
      "form.filter-bar",
      { onsubmit },
      token,
      h("button.primary", method === "PUT" ? "Keep with this token" : "Release with this token"),
      refusal && h("p.bad", { role: "alert" }, refusal),
    );
  }

  send("GET");
  return [control, problem];
}
