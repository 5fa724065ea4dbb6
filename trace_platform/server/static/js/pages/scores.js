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
const COUNT = figure("Scores", "count");
const FIGURES = [
  COUNT,
  figure("Mean", "mean", decimal),
  figure("Least", "min", decimal),
  figure("Greatest", "max", decimal),
];

const stats = (query) =>
  get("/v1/stats/scores", { ...windowQuery(), ...params("name"), ...query }, { parse: JSON.parse });

export function scoresPage() {
  const group = param("group") || GROUPS[0];
  const picker = select(
    { id: "group", "aria-label": "Group by", onchange: () => go(changed({ group: picker.value })) },
    GROUPS.map((name) => [name, `By ${name}`]),
    group,
  );
  const answers = param("name") && [
    stats({ group_by: [group, "label"] }),
    stats({ group_by: [group, "label"], step: step() }),
    // A trace that used two models counts for both, so the groups do not add up to this.
    stats({ group_by: "label", step: step() }),
  ];
  return [
    heading("Scores", null, chips("name"), answers && picker, rangePicker()),
    answers
      ? loaded(Promise.all(answers), (found) => drawScore(group, ...found))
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
function drawScore(group, whole, series, byLabel) {
  if (!whole.rows.length) return noScores();
  const name = param("name");
  const groupName = (value) => value ?? `(no ${group})`;
  const commonest = whole.rows.toSorted((a, b) => b.count - a.count);
  const groups = commonest.filter((row) => row.label === null).map((row) => row[group]);
  const labels = [...new Set(commonest.map((row) => row.label))].filter((each) => each !== null);
  const title = (text, all) =>
    all.length > MOST_SERIES ? `${text}, the commonest ${MOST_SERIES} of ${all.length}` : text;
  const means = groups.slice(0, MOST_SERIES).map((value) => ({
    label: groupName(value),
    color: colorOf(groupName(value)),
    value: (rows) => rows.find((row) => row[group] === value && row.label === null)?.mean ?? null,
  }));
  const counts = labels.slice(0, MOST_SERIES).map((label) => ({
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
  const columns = [
    groupColumn,
    ...(labels.length ? [labelColumn] : []),
    ...(groups.length ? FIGURES : [COUNT]),
  ];
  return [
    staleNotice(whole, series),
    groups.length > 0 &&
      seriesCard(title(`Mean of ${name}`, groups), series, means, { lines: true, show: decimal }),
    labels.length > 0 && seriesCard(title(`Labels of ${name}`, labels), byLabel, counts),
    card(
      `By ${group}`,
      table(columns, commonest),
      h("a", { href: tracesWith(name) }, "Open the scored traces"),
    ),
  ];
}
