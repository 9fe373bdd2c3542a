// A run as a timeline: a bar for each call and each wait, and a panel for the one that is chosen.

import { path } from "../lib/api.js";
import { exact } from "../lib/foreign.js";
import { duration, moment, whole, words } from "../lib/format.js";
import { useRead } from "../lib/loading.js";
import { href, refine } from "../lib/place.js";
import { Fragment, el, h, percent, useEffect } from "../lib/ui.js";
import { badge, button, empty, facts, iconButton, runLink, tag, toneOf } from "../parts/basics.js";
import { asking } from "../parts/request.js";
import { forkButton } from "./actions.js";
import { CallBody, gistOf, marksOf, nameOf, usageText } from "./call.js";
import { stepDiff } from "./changes.js";
import { axisOf, spansOf } from "./spans.js";
import { timeSplit } from "./summary.js";

const PAGE_ROWS = 200;

const between = (place, start, end) => ({ left: percent(place(start)), width: percent(place(end) - place(start)) });
const isNotable = ({ call }) => call && marksOf(call).some(Boolean);

function labelOf({ call, asked }) {
  if (asked)
    return [
      asked.request.kind,
      exact(asked.request.tool ?? asked.request.prompt),
      tag(asked.outcome, toneOf(asked.outcome)),
    ];
  return [nameOf(call), gistOf(call), marksOf(call)];
}

/** Within a model call, the time up to its last failed request and the wait after that. */
function lostPart({ call, start, end }) {
  const last = call?.setbacks.at(-1);
  const share = last && (last.at + (last.wait_secs ?? 0) - start) / (end - start);
  return last && el("i.lost", { style: { width: percent(Math.max(0, Math.min(1, share))) } });
}

function row(span, axis, selector, props, hasMoved = false) {
  const { id, kind, start, end, step, call } = span;
  const [name, detail, marks] = labelOf(span);
  const isOpening = step?.model === call && step;
  const bar = el(
    "span.bar",
    { class: `${kind} ${call?.status}`, style: between(axis.place, start, end) },
    lostPart(span),
  );
  return el(
    selector,
    { key: id, class: isOpening && "opening", "data-row": true, ...props },
    el("span.number", {}, isOpening && step.step),
    el("span.label", {}, el("b", {}, name), el("span.gist", { class: kind === "tool" && "mono" }, detail), marks),
    el(
      "span.host.gist",
      {},
      hasMoved ? tag(`→ ${call.executor}`, "wait", "The run moved to this host") : call?.executor,
    ),
    el("span.track", {}, bar),
    el("span.took", {}, duration(end - start)),
  );
}

/** The calls of a child run, on its parent's axis. */
function ChildRows({ call, axis, now }) {
  const runId = call.child_run_id;
  const { data } = useRead(path`/runs/${runId}`, { call_chars: 300 }, call.ended_at ? 0 : 1000);
  const spans = (data?.turns ?? []).flatMap((turn) => spansOf(turn, call.ended_at ?? now)).slice(0, PAGE_ROWS);
  return spans.map((span) =>
    row(span, axis, "a.span.nested", { href: href(["runs", runId, "timeline"], { call: span.id }) }),
  );
}

/** The ids of the calls that ran on another host than the one before. */
function movesOf(spans) {
  const hosted = spans.filter(({ call }) => call?.executor);
  return new Set(
    hosted.filter(({ call }, index) => index && call.executor !== hosted[index - 1].call.executor).map(({ id }) => id),
  );
}

function Panel({ runId, span: { call, asked, step, start, end }, live }) {
  const close = () => refine({ call: null });
  useEffect(() => {
    const hear = (event) => event.key === "Escape" && close();
    addEventListener("keydown", hear);
    return () => removeEventListener("keydown", hear);
  }, []);
  const about = facts([
    ["State", badge(call?.status ?? asked.outcome)],
    ["Step", step?.step],
    ["Began", moment(start)],
    ["Took", duration(end - start)],
    ["Host", call?.executor],
    ["Exit status", call?.exit_code],
    ["Tokens", call?.usage && usageText(call.usage)],
    ["Child run", call?.child_run_id && runLink(call.child_run_id)],
    ["Decided by", asked?.principal],
    ["Answer", asked?.answer],
  ]);
  const body = call ? h(CallBody, { runId, call, live }) : asking(asked.request);
  return el(
    "aside.panel",
    { "aria-label": "Details" },
    el(
      "header",
      {},
      el("h2.gist", {}, call ? nameOf(call) : words(asked.request.kind)),
      step && forkButton(runId, step.step),
      iconButton("close", "Close", close),
    ),
    about,
    body,
    step?.changed_files && [el("h3", {}, `Files changed in step ${step.step}`), stepDiff(runId, step)],
  );
}

/** Each page has an axis of its own, so the bars of a long run stay wide enough to compare. */
export function Timeline({ run, spans: all, live, now, query }) {
  if (!all.length) return empty("No calls yet", "They appear here as the run makes them.");
  const moves = movesOf(all);
  const notable = all.filter((span) => isNotable(span) || moves.has(span.id));
  const spans = query.only && notable.length ? notable : all;
  const pages = Math.ceil(spans.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(pages, Math.trunc(query.page) || pages));
  const shown = spans.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  const chosen = all.find((span) => span.id === query.call);
  const axis = axisOf(shown);
  const turn = (label, to) =>
    button(label, () => refine({ page: to }), { disabled: to === page || to < 1 || to > pages });
  const gap = ({ start, end }) =>
    el(
      "span.gap",
      { style: between(axis.place, start, end), title: `${duration(end - start)} with no work, drawn shorter` },
      duration(end - start),
    );
  const rows = (span) => {
    const props = {
      "aria-pressed": span === chosen,
      onClick: () => refine({ call: span === chosen ? null : span.id }),
    };
    const nested = span === chosen && span.call?.child_run_id && h(ChildRows, { call: span.call, axis, now });
    return h(Fragment, { key: span.id }, row(span, axis, "button.span", props, moves.has(span.id)), nested);
  };
  const since = (at) => (at === all[0].start ? "0" : duration(at - all[0].start));
  return el(
    "div.timeline",
    {},
    el(
      "div.lanes",
      {},
      el(
        "div.tools",
        {},
        timeSplit(all),
        notable.length > 0 &&
          button(
            `Only trouble (${whole(notable.length)})`,
            () => refine({ only: query.only ? null : "trouble", page: null }),
            { "aria-pressed": spans === notable },
          ),
      ),
      el(
        "div.spans.card",
        {},
        el(
          "div.span.ruler",
          {},
          el("span", {}),
          el("span", {}, "Call"),
          el("span.host", {}, "Host"),
          el("span.track", {}, el("span", {}, since(axis.start)), el("span", {}, since(axis.end))),
          el("span.took", {}, "Took"),
        ),
        el("div.span.gaps", { "aria-hidden": true }, el("span.track", {}, axis.gaps.map(gap))),
        shown.map(rows),
      ),
      pages > 1 &&
        el(
          "div.pager",
          {},
          turn("First", 1),
          turn("Earlier", page - 1),
          el("span.dim", {}, `Page ${page} of ${pages}`),
          turn("Later", page + 1),
          turn("Last", pages),
        ),
    ),
    chosen && h(Panel, { key: chosen.id, runId: run.run_id, span: chosen, live }),
  );
}
