// The address holds each page's state, so reloading, sharing and going back all work.

const SAVE_AFTER_MS = 150;
const FIRST_PAGES = { cursor: null, conversation_page: null, user_page: null };

let current = new AbortController();
let unsaved = null;
let typed = () => ({});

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
  address(location.pathname, { ...FIRST_PAGES, ...query }, location.search);

/** `read()` gives the parameters that are typed into the page's form, but not yet sent. */
export function keepTyped(read) {
  typed = read;
}

/** A link that stays on the page, as to another window, takes what is typed along. */
function withTyped(url) {
  const { pathname, search, searchParams } = new URL(url, location.origin);
  const kept = Object.entries(typed()).filter(
    ([name]) => (searchParams.get(name) ?? "") === param(name),
  );
  if (pathname !== location.pathname || !kept.length) return url;
  return address(pathname, { ...FIRST_PAGES, ...Object.fromEntries(kept) }, search);
}

const here = () => location.pathname + location.search + location.hash;

/** Starts an entry of the history, without drawing the page again. */
export function record(url) {
  save();
  if (url === here()) history.replaceState(null, "");
  else history.pushState(null, "", url);
}

export function go(url) {
  record(withTyped(url));
  dispatchEvent(new Event("navigated"));
}

export function reload() {
  save();
  go(here());
}

/** Notes state that the page already shows. Browsers limit how often the address may change. */
export function remember(query) {
  if (!unsaved) setTimeout(save, SAVE_AFTER_MS);
  unsaved = { ...unsaved, ...query };
}

function save() {
  if (!unsaved) return;
  const url = address(location.pathname, unsaved, location.search) + location.hash;
  history.replaceState(history.state, "", url);
  unsaved = null;
}

/** Ends when the page that is shown now is left. */
export const pageSignal = () => current.signal;

export function leavePage() {
  unsaved = null;
  typed = () => ({});
  current.abort();
  current = new AbortController();
}
