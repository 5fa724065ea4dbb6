// The address holds each page's state, so reloading, sharing and going back all work.

const SAVE_AFTER_MS = 150;

let current = new AbortController();
let unsaved = null;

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
  save();
  if (url !== location.pathname + location.search) history.pushState(null, "", url);
  reload();
}

export function reload() {
  save();
  dispatchEvent(new Event("navigated"));
}

/** Notes state that the page already shows. Browsers limit how often the address may change. */
export function remember(query) {
  if (!unsaved) setTimeout(save, SAVE_AFTER_MS);
  unsaved = { ...unsaved, ...query };
}

function save() {
  if (unsaved) history.replaceState(null, "", address(location.pathname, unsaved, location.search));
  unsaved = null;
}

/** Ends when the page that is shown now is left. */
export const pageSignal = () => current.signal;

export function leavePage() {
  unsaved = null;
  current.abort();
  current = new AbortController();
}
