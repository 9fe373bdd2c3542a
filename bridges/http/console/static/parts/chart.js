// A chart of values over time: stacked bars, or lines. It is read by pointer or with the arrow keys.

import { NONE } from "../lib/format.js";
import { el, percent, sum, useState } from "../lib/ui.js";

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

function bars(series, labels, top) {
  const stack = (index) =>
    series.map(({ values, colour }) =>
      el("i", { class: colour, style: { height: percent((values[index] ?? 0) / top) } }),
    );
  return el(
    "div.bars",
    {},
    labels.map((_, index) => el("div", {}, stack(index))),
  );
}

/** A period with no value is a gap. Each point is also a stroke of no length, so one by itself is a dot. */
function lines(series, labels, top) {
  const line = ({ values, colour }) => {
    const stroke = (value, index) =>
      value == null ? "" : `${values[index - 1] == null ? "M" : "L"}${index + 0.5} ${100 - (100 * value) / top}h0`;
    const dot = (value, index) => stroke(value, index).replace("L", "M");
    return el(
      "g",
      { class: colour },
      el("path", { d: values.map(stroke).join("") }),
      el("path.dots", { d: values.map(dot).join("") }),
    );
  };
  return el("svg", { viewBox: `0 0 ${labels.length} 100`, preserveAspectRatio: "none" }, series.map(line));
}

/** A series is `{name, colour, values}`, with a value or null for each label. */
export function Chart({ title, labels, series, format, stacked, isTime, least = 0 }) {
  const [chosen, choose] = useState(null);
  const last = labels.length - 1;
  const heights = stacked
    ? labels.map((_, index) => sum(series, ({ values }) => values[index]))
    : series.flatMap(({ values }) => values);
  const highest = Math.max(least, ...heights) || 1;
  const unit = (isTime && [3600, 60].find((secs) => highest > secs)) || 1;
  const top = roundedUp(highest / unit) * unit;
  const within = (index) => choose(Math.max(0, Math.min(last, index)));
  const plot = {
    tabIndex: 0,
    role: "group",
    "aria-label": `${title}. The arrow keys read the values.`,
    onPointerMove: ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      within(Math.floor(((clientX - left) / width) * labels.length));
    },
    onKeyDown: ({ key }) =>
      key.match(/^Arrow(Left|Right)/) && within((chosen ?? last + 1) + (key === "ArrowLeft" ? -1 : 1)),
    onPointerLeave: () => choose(null),
    onBlur: () => choose(null),
  };
  const legend = ({ name, colour, values }) =>
    el(
      "span.key",
      { class: colour },
      name,
      chosen != null && el("b", {}, values[chosen] == null ? NONE : format(values[chosen])),
    );
  return el(
    "figure.chart.card",
    {},
    el("figcaption", {}, el("h2", {}, title), el("span.dim", {}, labels[chosen])),
    el(
      "div.scale",
      {},
      [top, top / 2, 0].map((value) => el("span", {}, value ? format(value) : "0")),
    ),
    el(
      "div.plot",
      plot,
      chosen != null &&
        el("b", { style: { left: percent(chosen / labels.length), width: percent(1 / labels.length) } }),
      (stacked ? bars : lines)(series, labels, top),
    ),
    el(
      "div.dates",
      {},
      [0, last >> 1, last].map((index) => el("span", {}, labels[index])),
    ),
    el("div.legend", { "aria-live": "polite" }, series.map(legend)),
  );
}
