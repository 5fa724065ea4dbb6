// Neighbours differ most, and none is red, which is kept for errors.
const PALETTE = [
  "#6484fb",
  "#18b3a3",
  "#eda32f",
  "#ab78ee",
  "#35b0e6",
  "#6ab84e",
  "#e279ba",
  "#bf9564",
  "#8a99b8",
  "#c4bd3c",
  "#8274e0",
  "#ec8d5a",
  "#4a9e82",
  "#5189c7",
];
const colors = new Map();

/** Given out in turn, so that names seen together differ. Each keeps its own until a reload. */
export function colorOf(name) {
  if (!colors.has(name)) colors.set(name, PALETTE[colors.size % PALETTE.length]);
  return colors.get(name);
}
