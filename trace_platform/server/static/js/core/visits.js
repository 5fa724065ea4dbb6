// What each entry of the browser's history showed, so that Back returns to the same rows and place.

const MOST_KEPT = 8;

const visits = new Map();

/** The memory of the entry that is shown. Pages may add to it; it lasts until a reload. */
export function currentVisit() {
  if (!history.state) history.replaceState(Math.random(), "");
  const visit = visits.get(history.state) ?? { answers: new Map(), rowsShown: new Map() };
  visits.delete(history.state);
  visits.set(history.state, visit);
  if (visits.size > MOST_KEPT) visits.delete(visits.keys().next().value);
  return visit;
}

export const forgetVisits = () => visits.clear();

export function notePlace(visit) {
  visit.place = { top: scrollY, href: document.activeElement?.getAttribute("href") };
}

/** Waits until nothing in the page is loading, since only then is it as tall as it was. */
export function restorePlace({ top, href, focused }, page, signal) {
  const observer = new MutationObserver(restore);
  function restore() {
    if (page.querySelector("[aria-busy]")) return;
    observer.disconnect();
    scrollTo(0, top);
    const link = href && page.querySelector(`a[href="${CSS.escape(href)}"]`);
    if (document.activeElement === page)
      (link || document.getElementById(focused))?.focus({ preventScroll: true });
  }
  observer.observe(page, { subtree: true, childList: true });
  signal.addEventListener("abort", () => observer.disconnect());
  restore();
}
