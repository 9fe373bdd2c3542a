// The small pieces that every view uses.

import { moment, relative, whole, words } from "../lib/format.js";
import { runHref } from "../lib/place.js";
import { Fragment, el, h, useEffect, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { icon } from "./icons.js";

const SHOWN_CHARS = 200_000;
const TONES = {
  good: ["completed", "ok", "fresh", "approved", "answered", "up"],
  bad: ["failed", "invalid", "unknown", "unreadable", "denied", "blocked", "missed"],
  wait: ["waiting", "open", "stale", "draining", "expired"],
  busy: ["running", "preparing", "starting"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";
export const badge = (state, label = words(state)) => el("span.badge", { class: toneOf(state) }, label);
export const tag = (text, tone, title) => el("span.tag", { class: tone, title }, text);
export const when = (at) => el("time", { title: moment(at) }, relative(at));
/** With the whole id, since a child's begins like its parent's. */
export const runLink = (runId) => el("a.mono", { href: runHref(runId), key: runId }, runId);
export const notice = (tone, ...text) =>
  el("p.notice", { class: tone, role: tone === "bad" ? "alert" : null }, ...text);
export const problem = (error) => error && notice("bad", error.message);
export const empty = (title, ...hint) => el("div.empty", {}, el("strong", {}, title), el("p", {}, ...hint));
export const button = (label, onClick, props = {}) => el("button", { type: "button", onClick, ...props }, label);

export const iconButton = (name, label, onClick, props = {}) =>
  button(icon(name), onClick, { class: "bare", title: label, "aria-label": label, ...props });

/** What `useRead` found: its error, and `show(data)`. The shell tells of a lost connection. */
export function loaded({ data, error }, show) {
  const waiting = !error && el("p.loading", {}, "Loading…");
  return h(Fragment, {}, error?.code !== "offline" && problem(error), data ? show(data) : waiting);
}

export function pre(text, kind) {
  const more = text.length - SHOWN_CHARS;
  return el(
    "pre",
    { class: kind },
    text.slice(0, SHOWN_CHARS),
    more > 0 && el("i.dim", {}, `\n${whole(more)} more characters are not shown.`),
  );
}

/** Pairs of a name and a value. Those with no value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return el(
    "dl.facts",
    {},
    known.map(([name, value]) => el("div", { key: name }, el("dt", {}, name), el("dd", {}, value))),
  );
}

/** A column is `[heading, row => cell, classes]`. */
export function table(columns, rows, keyOf) {
  const cells = (row) => columns.map(([, cell, kind]) => el("td", { class: kind }, cell(row)));
  return el(
    "table",
    {},
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        columns.map(([name, , kind]) => el("th", { class: kind, scope: "col" }, name)),
      ),
    ),
    el(
      "tbody",
      {},
      rows.map((row) => el("tr", { key: keyOf(row) }, cells(row))),
    ),
  );
}

/** Options are `[value, label]`. */
export function select(label, value, options, choose) {
  const props = { "aria-label": label, value: value ?? "", onChange: (event) => choose(event.target.value) };
  return el(
    "select",
    props,
    options.map(([each, text]) => el("option", { value: each }, text)),
  );
}

export const agentSelect = (agents, value, choose) =>
  select(
    "Agent",
    value,
    [["", "All agents"], ...[...new Set([...agents, value].filter(Boolean))].map((name) => [name, name])],
    choose,
  );

export function segments(label, value, options, choose) {
  const each = ([option, text]) => button(text, () => choose(option), { "aria-pressed": option === value });
  return el("div.segments", { role: "group", "aria-label": label }, options.map(each));
}

export function heading(title, note, ...actions) {
  return el("header.heading", {}, el("h1", {}, title), el("span.dim", {}, note), el("div.actions", {}, ...actions));
}

/** Its `body` is built only while it is open. It follows `open` until the reader toggles it. */
export function Fold({ summary, body, open = false, class: kind }) {
  const [chosen, choose] = useState(null);
  const shown = chosen ?? open;
  const toggle = (event) => {
    if (event.target.closest("a")) return;
    event.preventDefault();
    choose(!shown);
  };
  return el(
    "details.fold",
    { open: shown, class: kind },
    el("summary", { "data-row": true, onClick: toggle }, icon("next"), ...summary),
    shown && el("div.folded", {}, body()),
  );
}

export function Dialog({ title, close, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const head = el(
    "header",
    {},
    el("h2", {}, title),
    iconButton("close", "Close", () => dialog.current.close()),
  );
  return el("dialog", { ref: dialog, onClose: close, "aria-label": title }, head, children);
}

export function useTitle(title) {
  useEffect(() => void (document.title = `${title} · Headrace`), [title]);
}
