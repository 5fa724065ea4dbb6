import { call } from "../core/api.js";
import { h } from "../core/dom.js";

export function signInPage(signedIn) {
  document.title = "Sign in · trace-platform";
  const token = h("input", { type: "password", autocomplete: "current-password", required: true });
  const problem = h("p.bad", { role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      signedIn(await call("POST", "/v1/session", { body: { token: token.value } }));
    } catch (error) {
      problem.textContent = error.message;
      token.select();
    }
  }

  return h(
    "form.card.sign-in",
    { onsubmit },
    h("img", { src: "/static/favicon.svg", alt: "" }),
    h("h1", "Sign in"),
    h(
      "p.muted",
      "This server needs a token with the read or admin scope. Whoever runs it can give you one.",
    ),
    h("label.field", "Token", token),
    problem,
    h("button.primary", "Sign in"),
  );
}
