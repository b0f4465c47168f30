// Every segment at a glance: one row for each value, one column for each amount band.

import { h, show } from "../dom.js";
import { compact, count, logit, percent, score, signed } from "../format.js";
import { button, card, empty } from "./basics.js";

const ROWS_SHOWN = 600;
const REVIEW = "Review band";
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

// `heat` runs from 0 to 1. Rows are ordered by `rank`, and then by their traffic.
const MEASURES = {
  Threshold: {
    hint: "A payment is blocked from this score up. Darker is stricter.",
    text: (cell) => score(cell.threshold),
    heat: (cell) => (cell.threshold == null ? 0 : (3 - logit(cell.threshold)) / 9),
  },
  [REVIEW]: {
    hint: "Scores in the band go to review, and higher ones are blocked.",
    text: (cell) => cell.review_band ?? "–",
    heat: (cell) => (cell.review_band ? 0.4 : 0),
    rank: (cell) => Boolean(cell.review_band),
    tone: () => "two-lines",
  },
  "Flag rate": {
    hint: "The share blocked over the last two days. Most flags first.",
    text: (cell) => percent(cell.flag_rate),
    heat: (cell) => Math.sqrt(cell.flag_rate ?? 0),
    rank: (cell) => cell.flag_rate * cell.per_day,
  },
  "Score drift": {
    hint: "Mean score logit of the last two days, less that of the days before. Quiet segments show none.",
    text: (cell) => signed(cell.drift),
    heat: (cell) => Math.abs(cell.drift ?? 0) / 1.5,
    rank: (cell) => Math.abs(cell.drift),
    tone: (cell) => (cell.drift > 0 ? "bad" : "good"),
  },
  Volume: {
    hint: "Transactions a day.",
    text: (cell) => compact(cell.per_day),
    heat: (cell) => Math.log10(1 + (cell.per_day ?? 0)) / 5,
  },
};

const total = (cells, of) => cells.reduce((sum, cell) => sum + (of(cell) || 0), 0);

/** The policy's rows, and one for each further value in the traffic. */
function rowsOf({ bands, rows }, activity) {
  const named = new Map(Object.entries(rows));
  const figures = new Map(activity.map((entry) => [entry.segment, entry]));
  const values = new Set([
    ...named.keys(),
    ...activity.map(({ segment }) => segment.replace(/\/[^/]*$/, "")),
  ]);
  return [...values].map((value) => {
    const cells = (named.get(value) ?? named.get("*")).map((cell, column) => {
      const segment = `${value}/${bands[column]}`;
      return { ...cell, ...figures.get(segment), segment };
    });
    return {
      value,
      cells,
      volume: value === "*" ? Infinity : total(cells, (cell) => cell.per_day),
    };
  });
}

export function matrix(onSelect) {
  let measure = "Threshold";
  let selected = "*/*";
  let bands = [];
  let rows = [];
  const filter = h("input.filter", {
    type: "search",
    placeholder: "Filter  /",
    "aria-label": "Filter segments",
    oninput: draw,
  });
  const measures = h(".switch");
  const grid = h(".scroll.matrix", { onkeydown: moveFocus });
  const legend = h("small");

  function pick(segment, text, attributes) {
    const onclick = () => onSelect(segment);
    return h(
      "button",
      { onclick, "data-key": segment, title: segment, tabindex: -1, ...attributes },
      text,
    );
  }

  function draw() {
    const { hint, text, heat, rank = () => 0, tone } = MEASURES[measure];
    const wanted = filter.value.trim().toLowerCase();
    const matching = rows
      .filter((row) => row.value.toLowerCase().includes(wanted))
      .map((row) => ({ ...row, rank: total(row.cells, rank) }))
      .sort((a, b) => b.rank - a.rank || b.volume - a.volume);
    const cell = (data) => {
      const looks = [tone?.(data), data.overridden && "overridden", data.review_band && "reviewed"];
      return h(
        "td",
        pick(data.segment, text(data), {
          class: looks.filter(Boolean).join(" "),
          "--heat": Math.max(0, Math.min(1, heat(data))),
        }),
      );
    };
    const line = ({ value, cells }) =>
      h(
        "tr",
        h("th", pick(`${value}/*`, value === "*" && rows.length > 1 ? "* any other" : value)),
        cells.map(cell),
      );
    const head = h(
      "tr",
      h("th", pick("*/*", "Everything")),
      bands.map((band) => h("th", pick(`*/${band}`, band))),
    );
    const shown = matching.slice(0, ROWS_SHOWN);
    show(
      grid,
      shown.length
        ? h("table", h("thead", head), h("tbody", shown.map(line)))
        : empty("No segment matches"),
    );
    const rowCount = `Rows: ${count(shown.length)} of ${count(rows.length)}.`;
    const hasBands = rows.some((row) => row.cells.some((each) => each.review_band));
    const bandHint = hasBands
      ? "A green line marks a review band, which overrules the threshold."
      : "";
    show(legend, `${hint} An orange corner marks an override. ${bandHint} ${rowCount}`);
    const offered = Object.keys(MEASURES).filter((name) => hasBands || name !== REVIEW);
    show(measures, offered.map(measureButton));
    select(selected);
  }

  function measureButton(name) {
    const element = button(name, () => {
      measure = name;
      draw();
    });
    element.setAttribute("aria-pressed", name === measure);
    return element;
  }

  /** The whole grid is one stop for the Tab key: the selected cell. */
  function select(segment) {
    selected = segment;
    for (const stop of grid.querySelectorAll("[tabindex='0']"))
      Object.assign(stop, { tabIndex: -1, ariaPressed: null });
    const chosen = grid.querySelector(`[data-key="${CSS.escape(segment)}"]`);
    Object.assign(chosen ?? grid.querySelector("button") ?? {}, {
      tabIndex: 0,
      ariaPressed: Boolean(chosen),
    });
  }

  return {
    element: card({ title: "Segments", tools: [measures, filter] }, grid, legend),
    select,
    update(table, activity) {
      bands = table.bands;
      rows = rowsOf(table, activity);
      draw();
    },
    cellsOf(segment) {
      const [, value, band] = /^(.*)\/([^/]*)$/.exec(segment) ?? [];
      const cells = rows
        .filter((row) => [row.value, "*"].includes(value))
        .flatMap((row) => row.cells);
      return cells.filter((cell) => band === "*" || cell.segment.endsWith(`/${band}`));
    },
  };
}

function moveFocus(event) {
  const cell = event.target.closest("td, th");
  if (!cell || !ARROWS[event.key]) return;
  event.preventDefault();
  const [down, right] = ARROWS[event.key];
  const row = cell.closest("table").rows[cell.parentElement.rowIndex + down];
  row?.cells[cell.cellIndex + right]?.firstChild.focus();
}
