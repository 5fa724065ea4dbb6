// Scores over time, by model, agent or version.

import { seriesCard } from "../charts/series.js";
import { get } from "../core/api.js";
import { colorOf } from "../core/colors.js";
import { h } from "../core/dom.js";
import { toSearch } from "../core/links.js";
import { changed, go, param, params } from "../core/location.js";
import { step, windowQuery } from "../core/window.js";
import { card, chips, heading, select, sum } from "../parts/blocks.js";
import { rangePicker } from "../parts/range.js";
import { toScores } from "../parts/scores.js";
import { loaded, message, staleNotice } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

const GROUPS = ["model", "agent", "version", "service", "environment", "provider"];
const MOST_SERIES = 6;

const decimal = (number) => (number == null ? "–" : String(Number(number.toPrecision(4))));
const FIGURES = [
  figure("Scores", "count"),
  figure("Mean", "mean", decimal),
  figure("Least", "min", decimal),
  figure("Greatest", "max", decimal),
];

const stats = (query) =>
  get("/v1/stats/scores", { ...windowQuery(), ...params("name"), ...query }, { parse: JSON.parse });

export function scoresPage() {
  const group = param("group") || GROUPS[0];
  const picker = select(
    { "aria-label": "Group by", onchange: () => go(changed({ group: picker.value })) },
    GROUPS.map((name) => [name, `By ${name}`]),
    group,
  );
  const answers = param("name") && [
    stats({ group_by: [group, "label"] }),
    stats({ group_by: [group, "label"], step: step() }),
  ];
  return [
    heading("Scores", null, chips("name"), answers && picker, rangePicker()),
    answers
      ? loaded(Promise.all(answers), ([whole, series]) => drawScore(group, whole, series))
      : loaded(stats(), drawNames),
  ];
}

const noScores = () =>
  message(
    "No scores in this window",
    h("p", "A score counts at the time of its trace. To give a trace one:"),
    h("pre", "trace-platform scores add helpful true --trace-id ID"),
  );

function drawNames(answer) {
  if (!answer.rows.length) return noScores();
  const name = {
    label: "Name",
    wide: true,
    value: (row) => row.name,
    cell: (row) => h("a.title", { href: toScores(row.name) }, row.name),
  };
  return [staleNotice(answer), card("All scores", table([name, ...FIGURES], answer.rows))];
}

/** Numbers and booleans are drawn as means, and labels as counts. */
function drawScore(group, whole, series) {
  if (!whole.rows.length) return noScores();
  const name = param("name");
  const groupName = (value) => value ?? `(no ${group})`;
  const commonest = whole.rows.toSorted((a, b) => b.count - a.count);
  const drawn = (rows, key) => [...new Set(rows.map((row) => row[key]))].slice(0, MOST_SERIES);
  const numbers = commonest.filter((row) => row.label === null);
  const labelled = commonest.filter((row) => row.label !== null);
  const means = drawn(numbers, group).map((value) => ({
    label: groupName(value),
    color: colorOf(groupName(value)),
    value: (rows) => rows.find((row) => row[group] === value && row.label === null)?.mean ?? null,
  }));
  const counts = drawn(labelled, "label").map((label) => ({
    label,
    color: colorOf(label),
    value: (rows) =>
      sum(
        rows.filter((row) => row.label === label),
        "count",
      ),
  }));
  const tracesWith = (score) => toSearch({ score, environment: null });
  const groupColumn = { label: "Name", wide: true, cell: (row) => groupName(row[group]) };
  const labelColumn = {
    label: "Label",
    cell: ({ label }) => label && h("a", { href: tracesWith(`${name}="${label}"`) }, label),
  };
  return [
    staleNotice(whole, series),
    means.length > 0 && seriesCard(`Mean of ${name}`, series, means, { lines: true, show: decimal }),
    counts.length > 0 && seriesCard(`Labels of ${name}`, series, counts),
    card(
      `By ${group}`,
      table([groupColumn, ...(counts.length ? [labelColumn] : []), ...FIGURES], commonest),
      h("a", { href: tracesWith(name) }, "Open the scored traces"),
    ),
  ];
}
