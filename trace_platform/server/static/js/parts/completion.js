// A text field with a list of ways to go on.

import { fill, h } from "../core/dom.js";

const MOST_OFFERED = 50;

/**
 * `offer(before)` is given the text before the caret. It resolves to `{typed, choices}`: the end of
 * that text which a choice replaces, and the choices as `{text, note}`.
 */
export function completing(input, offer) {
  const list = h("div.choices", { id: `${input.id}-choices`, role: "listbox", tabindex: -1 });
  let [choices, typed, active, latest] = [[], "", -1, null];

  function show(next) {
    [choices, active] = [next, -1];
    const option = (choice, index) =>
      h(
        "div",
        { id: `${list.id}-${index}`, role: "option", onclick: () => accept(choice) },
        h("span.clipped", choice.text),
        h("span.note", choice.note),
      );
    fill(list, choices.map(option)).hidden = !choices.length;
    input.setAttribute("aria-expanded", choices.length > 0);
    input.removeAttribute("aria-activedescendant");
  }

  function close() {
    latest = null;
    show([]);
  }

  async function update() {
    const asked = (latest = offer(input.value.slice(0, input.selectionStart)));
    const answer = await asked;
    if (asked !== latest) return;
    typed = answer.typed;
    const sought = typed.toLowerCase().replace(/^["'.]/, "");
    const position = ({ text }) => text.toLowerCase().indexOf(sought);
    const fitting = answer.choices.filter((each) => position(each) >= 0 && each.text !== typed);
    show(fitting.sort((a, b) => (position(a) > 1) - (position(b) > 1)).slice(0, MOST_OFFERED));
  }

  function accept({ text }) {
    const caret = input.selectionStart;
    const closesQuote = typed.startsWith('"') && input.value[caret] === '"';
    input.setRangeText(text, caret - typed.length, closesQuote ? caret + 1 : caret, "end");
    close();
    input.dispatchEvent(new Event("completed"));
  }

  function move(by) {
    if (!choices.length) return update();
    list.children[active]?.removeAttribute("aria-selected");
    active = (Math.max(active, by > 0 ? -1 : 0) + by + choices.length) % choices.length;
    list.children[active].setAttribute("aria-selected", true);
    list.children[active].scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", list.children[active].id);
  }

  input.addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown" || event.key === "ArrowUp")
      move(event.key === "ArrowUp" ? -1 : 1);
    else if (["Enter", "Tab"].includes(event.key) && active >= 0) accept(choices[active]);
    // Any other key may move the caret away from what the choices would replace.
    else return close();
    event.preventDefault();
  });
  input.addEventListener("input", update);
  input.addEventListener("click", update);
  input.addEventListener("blur", close);
  // A click on the list must not take the focus from the field.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  input.setAttribute("role", "combobox");
  input.setAttribute("aria-controls", list.id);
  close();
  return h("div.completing", input, list);
}
