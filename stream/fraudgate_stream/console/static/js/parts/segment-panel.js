// One segment: its cost curve, its recent days, and the form that overrides it.

import { get } from "../api.js";
import { form, h, show } from "../dom.js";
import { compact, day, expit, logit, percent, score } from "../format.js";
import { live } from "../live.js";
import { card, choice, empty, field } from "./basics.js";
import { chart } from "./chart.js";
import { review } from "./review.js";

const ROUND_SCORES = [0.00001, 0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999];
const MODES = [
  ["", "Set to"],
  ["at_most", "At most"],
  ["never", "Never block"],
];
const EXPIRIES = [
  ["", "When cleared"],
  ["1h", "In 1 hour"],
  ["4h", "In 4 hours"],
  ["1d", "In 1 day"],
  ["7d", "In 7 days"],
];

/** `cells()` gives the matrix cells that the segment covers, as they are now. */
export function segmentPanel(segment, cells) {
  const editor = overrideForm(segment);
  const curveArea = h("div");
  let drawCurve = () => {};
  editor.threshold.addEventListener("input", () => drawCurve());

  const load = async () => ({
    detail: await get("segments/detail", { segment }),
    inForce: [...new Set(cells().map((cell) => cell.threshold))].sort(
      (a, b) => (a ?? 2) - (b ?? 2),
    ),
  });
  function draw({ detail, inForce }) {
    drawCurve = () =>
      show(curveArea, costCurve(detail.curve, inForce, editor.threshold.valueAsNumber));
    drawCurve();
    return [curveArea, detail.daily.length > 1 && recentDays(detail.daily)];
  }
  const title = segment === "*/*" ? "Everything" : segment;
  return card(
    { title, hint: "An override holds until it is cleared or expires" },
    h(".stack", editor, live(load, draw)),
  );
}

function overrideForm(segment) {
  function submit({ segment, mode, threshold, expires }) {
    const value =
      mode === "never" ? { threshold: null } : { threshold: Number(threshold), mode: mode || null };
    review(`Override ${segment}`, { kind: "set", segment, expires: expires || null, ...value });
  }
  const editor = form(
    ".stack.tight",
    submit,
    h(
      ".row",
      field("Segment", { name: "segment", value: segment, required: true }),
      choice("Ends", "expires", EXPIRIES),
    ),
    h(
      ".row.fields",
      choice("How", "mode", MODES),
      field("Threshold", {
        name: "threshold",
        type: "number",
        min: 0,
        max: 1,
        step: "any",
        required: true,
        placeholder: "0 to 1",
      }),
      h("button.primary", "Preview"),
    ),
  );
  editor.mode.addEventListener(
    "change",
    () => (editor.threshold.disabled = editor.mode.value === "never"),
  );
  return editor;
}

function costCurve(curve, inForce, typed) {
  if (!curve)
    return empty("No cost curve yet", "it needs traffic in this segment, and fraud labels.");
  const cheapest = curve.thresholds[curve.cost_per_day.indexOf(Math.min(...curve.cost_per_day))];
  const range = [...new Set([inForce[0], inForce.at(-1)])];
  const groups = [
    { name: "In force", thresholds: inForce.length ? range : [], tone: "warn" },
    { name: "New", thresholds: typed >= 0 && typed <= 1 ? [typed] : [], tone: "good" },
  ].filter(({ thresholds }) => thresholds.length);
  const key = ({ name, thresholds, tone }) =>
    h(`small.key.${tone}`, `${name} ${thresholds.map(score).join(" to ")}`);
  return h(
    ".stack.tight",
    h(
      "div",
      h("h3", "Estimated cost a day, by threshold"),
      h("small", `The cheapest single threshold is about ${score(cheapest)}`),
    ),
    chart({
      label: "Estimated cost by threshold",
      x: curve.thresholds.map(logit),
      labelled: ROUND_SCORES.map(logit),
      series: [{ label: "Cost a day", values: curve.cost_per_day }],
      formatX: (x) => String(Number(score(expit(x)))),
      formatY: compact,
      marks: groups.flatMap(({ thresholds, tone }) =>
        thresholds.map((at) => ({ x: logit(at ?? 1), tone })),
      ),
      height: 160,
    }),
    h(".row", groups.map(key)),
  );
}

function recentDays(daily) {
  const x = daily.map((row) => Date.parse(row.day));
  const trend = (label, key, options) => [
    h("h3", label),
    chart({
      label,
      x,
      series: [{ label, values: daily.map((row) => row[key]) }],
      formatX: day,
      height: 96,
      ...options,
    }),
  ];
  return h(
    ".stack.tight",
    trend("Flag rate", "flag_rate", { formatY: percent }),
    trend("Mean score logit", "mean_logit", { formatY: compact, fromZero: false }),
  );
}
