// Why a filter may have found nothing: a name that is nearly right, or a value of another type.

import { h } from "../core/dom.js";
import { keyText } from "../core/filters.js";
import { changed, params } from "../core/location.js";
import { attributeKeys, attributeValues, fieldValues, isScalar, literal } from "../core/names.js";
import { readSubject, scopePrefix, SUBJECT, VALUE } from "./suggestions.js";

const NAMED = ["service", "operation", "environment", "version", "namespace"];
const MOST_TESTS = 6;
const TYPES = { string: "text", int: "a number", double: "a number", bool: "true or false" };
const TEST = new RegExp(String.raw`(${SUBJECT})(?:(\s*[=!<>~]+\s*)('[^']*'|${VALUE}))?`, "g");

const loose = (text) => String(text).trim().toLowerCase();
const letters = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
const code = (text) => h("code", text);

/** A sentence for each doubtful part of the address's filters, with a link that mends it. */
export async function searchHints() {
  const hints = Object.entries(params(...NAMED, "where", "q")).flatMap(([name, values]) =>
    values.flatMap((value, index) => {
      const mended = (text) => changed({ [name]: values.with(index, text) });
      if (NAMED.includes(name)) return [nameHint(name, value, mended)];
      const tests = [...value.matchAll(TEST)].filter(([word]) => !/^(and|or|not)$/i.test(word));
      return tests.slice(0, MOST_TESTS).map((test) => {
        const [before, after] = [
          value.slice(0, test.index),
          value.slice(test.index + test[0].length),
        ];
        return testHint(test, name === "q", (text) => mended(before + text + after));
      });
    }),
  );
  const found = (await Promise.all(hints)).filter(Boolean);
  return (
    found.length > 0 &&
    h(
      "ul.hints",
      found.map((words) => h("li", words)),
    )
  );
}

const instead = (text, href) => [" Try ", h("a", { href }, code(text)), "."];

/** The likeliest meant: the same but for case, spaces and signs, or else a longer form of it. */
const nearest = (names, sought) =>
  names.find((name) => loose(name) === loose(sought)) ??
  (letters(sought)
    ? (names.find((name) => letters(name) === letters(sought)) ??
      names.find((name) => letters(name).includes(letters(sought))))
    : undefined);

const spaceNote = (...names) => names.some((name) => name !== name.trim()) && " Mind the space.";

async function nameHint(field, name, mended) {
  const names = await fieldValues(field);
  if (!names || names.includes(name)) return null;
  const near = nearest(names, name);
  return [
    [`This window has no ${field} `, code(JSON.stringify(name)), "."],
    near && [instead(JSON.stringify(near), mended(near)), spaceNote(name, near)],
  ];
}

async function testHint([, subject, sign = "", written = ""], traceQl, mended) {
  const { field, prefix, key, scope } = readSubject(subject, traceQl);
  const text = written.replace(/^(["'])(.*)\1$/s, "$2");
  const withValue = (value) => mended(subject + sign + value);
  const isEquality = /^=+$/.test(sign.trim());
  if (NAMED.includes(field) && isEquality)
    return nameHint(field, text, (name) => withValue(JSON.stringify(name)));
  const known = key && (await attributeKeys());
  if (!known) return null;

  const withSubject = (other) => instead(other, mended(other + sign + written));
  const places = known.keys.filter((each) => each.key === key).map((each) => each.scope);
  if (!places.length) {
    const near = nearest(
      known.keys.map((each) => each.key),
      key,
    );
    const spans = known.sampled ? "No span in a sample of this window" : "No span in this window";
    return [
      [`${spans} has the attribute `, code(key), "."],
      near && [withSubject(prefix + keyText(near)), spaceNote(key, near)],
    ];
  }
  if (scope && !places.includes(scope)) {
    const moved = scopePrefix(places[0], traceQl) + keyText(key);
    return [code(key), ` is on the ${places[0]}, not the ${scope}.`, withSubject(moved)];
  }
  if (!written || sign.includes("~") || written === "nil") return null;

  const stored = (await attributeValues(key, scope))?.filter(isScalar) ?? [];
  const type = /^-?[\d.]+$/.test(written)
    ? "int"
    : /^(true|false)$/.test(written)
      ? "bool"
      : "string";
  const isSameType = (each) => TYPES[each.type] === TYPES[type];
  if (stored.some((each) => isSameType(each) && String(each.value) === text)) return null;
  const near = isEquality && stored.find((each) => loose(each.value) === loose(text));
  if (near) {
    const cause = isSameType(near)
      ? " has a value much like it."
      : ` is stored as ${TYPES[near.type]}.`;
    const fix = instead(subject + sign + literal(near), withValue(literal(near)));
    return [code(key), cause, fix, spaceNote(text, String(near.value))];
  }
  if (!stored.length || stored.some(isSameType)) return null;
  return [
    code(key),
    ` is stored as ${TYPES[stored[0].type]}, such as `,
    code(literal(stored[0])),
    ".",
  ];
}
