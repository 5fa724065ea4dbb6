/** A number that a double would round. It prints as it was sent, and computes as a double. */
export class ExactNumber {
  constructor(text) {
    this.text = text;
  }
  toString() {
    return this.text;
  }
  valueOf() {
    return Number(this.text);
  }
  toJSON() {
    return JSON.rawJSON(this.text);
  }
}

export function parseExactly(text) {
  if (!/[:,[]\s*-?[\d.]{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source = "" } = {}) =>
    typeof value === "number" && source.length > 15 && String(value) !== source
      ? new ExactNumber(source)
      : value,
  );
}

export const isNumber = (value) => typeof value === "number" || value instanceof ExactNumber;

/** Any value of an answer, as text. */
export const asText = (value, indent = 0) =>
  typeof value === "object" && !isNumber(value)
    ? JSON.stringify(value, null, indent)
    : String(value);

/** Text that holds a JSON object or array is indented; other text is left alone. */
export function indented(text) {
  if (!/^\s*[[{]/.test(text)) return text;
  try {
    return asText(parseExactly(text), 2);
  } catch {
    return text;
  }
}
