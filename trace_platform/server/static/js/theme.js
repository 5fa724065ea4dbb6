// Not a module: it runs before the first paint, so the other theme never flashes.
try {
  const theme = localStorage.getItem("theme");
  if (theme) document.documentElement.dataset.theme = theme;
} catch {
  // Storage is blocked, and the system's theme applies.
}
