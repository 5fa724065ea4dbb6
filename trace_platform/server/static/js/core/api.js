import { parseExactly } from "./json.js";
import { address, pageSignal } from "./location.js";
import { currentVisit } from "./visits.js";

export class ApiError extends Error {
  /** A status of 0 means that no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function get(path, query, options) {
  const url = address(path, query);
  return once(url, () => call("GET", url, options));
}

/** Asks once for each entry of the history, so that Back shows the rows that were left. */
export function once(key, ask) {
  const { answers } = currentVisit();
  const known = answers.get(key);
  if (known && (known.isAnswered || !known.signal.aborted)) return known.answer;
  const entry = { answer: ask(), signal: pageSignal(), isAnswered: false };
  answers.set(key, entry);
  entry.answer.then(
    () => (entry.isAnswered = true),
    () => answers.get(key) === entry && answers.delete(key),
  );
  return entry.answer;
}

/** Leaving the page cancels the request, unless it has a `signal` of its own. */
export async function call(
  method,
  url,
  { body, token, parse = parseExactly, signal = pageSignal() } = {},
) {
  const headers = {
    Accept: "application/json",
    ...(body && { "Content-Type": "application/json" }),
    ...(token && { Authorization: `Bearer ${token}` }),
  };
  let response, text;
  try {
    response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) });
    text = await response.text();
  } catch (error) {
    if (signal.aborted) throw error;
    throw new ApiError(0, "The server did not answer. Check that it is running.");
  }
  if (response.ok) return parse(text);
  const usedSession = !token && url !== "/v1/session";
  if (response.status === 401 && usedSession) dispatchEvent(new Event("signedout"));
  const isProblem = response.headers.get("Content-Type")?.includes("problem+json");
  const cause = isProblem ? JSON.parse(text).detail : `The answer was HTTP ${response.status}.`;
  throw new ApiError(response.status, cause);
}
