const PALETTE = [
  "#5b7cfa", "#14a99a", "#e59a23", "#a46bea", "#2aa7de", "#5fae45", "#dd6fb4",
  "#b58a5a", "#7f8fb0", "#b0ad2a", "#7261d9", "#e8804a", "#3f8f74", "#3d78b8",
];
const slots = new Map();

/** A name keeps its colour from page to page. None is red, which is kept for errors. */
export function colorOf(name) {
  if (!slots.has(name)) {
    const taken = new Set(slots.values());
    let slot = 0;
    for (const letter of name ?? "") slot = (slot * 31 + letter.codePointAt(0)) % 1_000_003;
    slot %= PALETTE.length;
    while (taken.size < PALETTE.length && taken.has(slot)) slot = (slot + 1) % PALETTE.length;
    slots.set(name, slot);
  }
  return PALETTE[slots.get(name)];
}
