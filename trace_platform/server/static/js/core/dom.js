// Elements are only ever built here, and strings only ever become text nodes.

/** `h("a.chip", {href, onclick}, "text", child)`. The properties may be left out. */
export const h = (selector, ...rest) => build("http://www.w3.org/1999/xhtml", selector, rest);
export const svg = (selector, ...rest) => build("http://www.w3.org/2000/svg", selector, rest);

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (isGiven(child)) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/** Calls `draw(width)` whenever the element's width changes, from its first layout on. */
export function onWidth(element, draw) {
  let drawn = 0;
  new ResizeObserver(() => {
    const width = element.clientWidth;
    // Drawing within the callback would resize the element again in the same frame.
    if (width && width !== drawn) requestAnimationFrame(() => draw(width));
    drawn = width;
  }).observe(element);
  return element;
}

/** A key that works anywhere but in a field, until the signal ends. */
export function onKey(key, signal, action) {
  const listener = (event) => {
    const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
    if (event.key !== key || typing || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
  document.addEventListener("keydown", listener, { signal });
}

const isGiven = (value) => value !== null && value !== undefined && value !== false;

function build(namespace, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (!isGiven(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "class") element.classList.add(value);
    else if (name === "style") {
      for (const [key, setting] of Object.entries(value)) element.style.setProperty(key, setting);
    } else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}
