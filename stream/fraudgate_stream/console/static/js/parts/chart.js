// Line and stacked bar charts, in SVG.

import { h, show, svg } from "../dom.js";

const CHARACTER_WIDTH = 7;

/**
 * `x` rises, and each of `series` is `{ label, values, tone }`, with null for a gap.
 * `marks` are `{ x, tone }`. `labelled` are the places that may get an axis label. A `bare` chart
 * has no axes.
 */
export function chart(options) {
  const { height = 180, label } = options;
  const element = h(".chart", { "--height": `${height}px`, role: "img", "aria-label": label });
  const observer = new ResizeObserver(() => {
    if (element.isConnected) draw(element, element.clientWidth, height, options);
    else observer.disconnect();
  });
  observer.observe(element);
  return element;
}

function roundTicks(low, high) {
  const rawStep = (high - low || Math.abs(high) || 1) / 4;
  const unit = 10 ** Math.floor(Math.log10(rawStep));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rawStep);
  const first = Math.floor(low / step);
  const length = Math.max(2, Math.ceil(high / step) - first + 1);
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

const scale = (from, to, start, end) => (value) =>
  start + ((value - from) / (to - from || 1)) * (end - start);

function draw(element, width, height, options) {
  const { x, series, bars, bare, fromZero = true, marks = [], formatX, formatY } = options;
  const box = bare
    ? { left: 0, right: width, top: 3, bottom: height - 1 }
    : { left: 40, right: width - 4, top: 8, bottom: height - 22 };
  const stacked = x.map((_, i) => series.reduce((sum, { values }) => sum + values[i], 0));
  const heights = bars ? stacked : series.flatMap(({ values }) => values.filter((v) => v != null));
  if (fromZero || !heights.length) heights.push(0);
  const ticks = roundTicks(Math.min(...heights), Math.max(...heights));
  const step = bars ? Math.min(...x.slice(1).map((value, i) => value - x[i]), x.at(-1) || 1) : 0;
  const toX = scale(x[0] - step / 2, x.at(-1) + step / 2, box.left, box.right);
  const toY = scale(ticks[0], ticks.at(-1), box.bottom, box.top);
  const plot = { x, box, toX, toY, formatX, formatY };

  const picture = svg(
    "svg",
    { width, height },
    bare ? gridLine(plot, ticks[0]) : axes(plot, ticks, options.labelled ?? x),
    bars ? stackedBars(plot, series, step) : series.map((each) => line(plot, each, fromZero)),
    marks.map((mark) => marker(plot, mark)),
  );
  show(element, picture);
  if (x.length) followPointer(element, picture, plot, series);
}

const gridLine = ({ box, toY }, tick) =>
  svg("line", { class: "grid", x1: box.left, x2: box.right, y1: toY(tick), y2: toY(tick) });

function axes(plot, ticks, labelled) {
  const { box, toX, toY, formatX, formatY } = plot;
  let free = box.left + 6;
  const spaced = labelled.filter((value) => {
    const fits = toX(value) >= free && toX(value) < box.right - 16;
    if (fits) free = toX(value) + 16 + formatX(value).length * CHARACTER_WIDTH;
    return fits;
  });
  const text = (left, top, anchor, words) =>
    svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  return [
    ticks.map((tick) => [
      gridLine(plot, tick),
      text(box.left - 7, toY(tick) + 4, "end", formatY(tick)),
    ]),
    spaced.map((value) => text(toX(value), box.bottom + 17, "middle", formatX(value))),
  ];
}

function line({ x, box, toX, toY }, { values, tone = "accent" }, isFilled) {
  const runs = [[]];
  values.forEach((value, i) =>
    value == null ? runs.push([]) : runs.at(-1).push([toX(x[i]), toY(value)]),
  );
  const shapes = runs
    .filter((run) => run.length)
    .map((run) => [
      isFilled &&
        svg("path", {
          class: "area",
          d: `M${run[0][0]},${box.bottom} ${run.join(" ")} V${box.bottom}`,
        }),
      svg("path", { class: "line", d: `M${run.join(" ")} h0` }),
    ]);
  return svg("g", { class: tone }, shapes);
}

function stackedBars({ x, toX, toY }, series, step) {
  const width = Math.min(36, (toX(step) - toX(0)) * 0.72);
  const tops = x.map(() => 0);
  return series.map(({ values, tone = "accent" }) =>
    values.map((value, i) => {
      const height = Math.max(0, toY(0) - toY(value));
      tops[i] += value;
      return svg("rect", {
        class: `bar ${tone}`,
        x: toX(x[i]) - width / 2,
        y: toY(tops[i]),
        width,
        height,
      });
    }),
  );
}

function marker({ box, toX }, { x, tone }) {
  const at = Math.max(box.left, Math.min(box.right, toX(x)));
  return svg("path", { class: `mark ${tone}`, d: `M${at},${box.top} V${box.bottom}` });
}

function followPointer(element, picture, { x, box, toX, formatX, formatY }, series) {
  const cursor = svg("path", { class: "cursor" });
  const tip = h(".tip");
  element.onpointermove = (event) => {
    const pointer = event.clientX - element.getBoundingClientRect().left;
    const distances = x.map((value) => Math.abs(toX(value) - pointer));
    const i = distances.indexOf(Math.min(...distances));
    const at = toX(x[i]);
    show(
      tip,
      formatX(x[i]),
      series.map(({ label, values }) => `\n${label}: ${formatY(values[i])}`),
    );
    cursor.setAttribute("d", `M${at},${box.top} V${box.bottom}`);
    picture.append(cursor);
    element.append(tip);
    tip.style.left = `${at > box.right / 2 ? at - tip.offsetWidth - 8 : at + 8}px`;
  };
  element.onpointerleave = () => [cursor, tip].forEach((part) => part.remove());
}
