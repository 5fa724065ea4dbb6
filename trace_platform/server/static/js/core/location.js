// The address holds each page's state, so reloading, sharing and going back all work.

let current = new AbortController();

export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** Those of the named parameters that are set, each with all its values. */
export function params(...names) {
  const all = new URLSearchParams(location.search);
  const set = names.filter((name) => all.get(name));
  return Object.fromEntries(set.map((name) => [name, all.getAll(name)]));
}

/** Empty values are left out, and an array repeats its parameter. */
export function address(path, query = {}, from = "") {
  const all = new URLSearchParams(from);
  for (const [name, values] of Object.entries(query)) {
    all.delete(name);
    for (const value of [values].flat()) if (value || value === 0) all.append(name, value);
  }
  return all.size ? `${path}?${all}` : path;
}

/** This page's address with some parameters changed. A new question starts at its first page. */
export const changed = (query) =>
  address(location.pathname, { cursor: null, ...query }, location.search);

export function go(url) {
  if (url !== location.pathname + location.search) history.pushState(null, "", url);
  dispatchEvent(new Event("navigated"));
}

export const reload = () => dispatchEvent(new Event("navigated"));

let unsaved;

/** Notes state that the page already shows. Browsers limit how often the address may change. */
export function remember(query) {
  if (!unsaved) {
    const pending = (unsaved = {});
    setTimeout(() => {
      if (unsaved !== pending) return;
      history.replaceState(null, "", changed(pending));
      unsaved = null;
    }, 150);
  }
  Object.assign(unsaved, query);
}

/** Ends when the page that is shown now is left. */
export const pageSignal = () => current.signal;

export function leavePage() {
  unsaved = null;
  current.abort();
  current = new AbortController();
}
