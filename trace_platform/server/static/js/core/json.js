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

const keepingDigits =
  (longerThan) =>
  (_, value, { source = "" } = {}) =>
    typeof value === "number" && source.length > longerThan && String(value) !== source
      ? new ExactNumber(source)
      : value;

export const parseExactly = (text) =>
  JSON.parse(text, /[:,[]\s*-?[\d.]{16}/.test(text) ? keepingDigits(15) : undefined);

/** For users' own rows, where a decimal such as 10.50 keeps its last zero. */
export const parseAsWritten = (text) => JSON.parse(text, keepingDigits(0));

export const isNumber = (value) => typeof value === "number" || value instanceof ExactNumber;

/** Any value of an answer, as text. */
export const asText = (value, indent = 0) =>
  typeof value === "object" && !isNumber(value)
    ? JSON.stringify(value, null, indent)
    : String(value);

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\s*\]|\{\s*\}|[[\]{},:]|\s+/g;
const DEEPEST_INDENT = 20;

/** Indents text that holds a JSON object or array. Only the space between its tokens changes. */
export function indented(text) {
  if (!/^\s*[[{]/.test(text)) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = (by) => `\n${"  ".repeat(Math.min((depth += by), DEEPEST_INDENT))}`;
  return text.replace(TOKEN, (token) => {
    if (token === "[" || token === "{") return token + line(1);
    if (token === "]" || token === "}") return line(-1) + token;
    if (token === ",") return token + line(0);
    return token === ":" ? ": " : token.trim();
  });
}
