// One call: its line, and all that is known of it.

import { path } from "../lib/api.js";
import { exact, terminal } from "../lib/foreign.js";
import { compact, duration, money, words } from "../lib/format.js";
import { useRead } from "../lib/loading.js";
import { runHref } from "../lib/place.js";
import { Fragment, el, h, useLayoutEffect, useRef } from "../lib/ui.js";
import { GIST_CHARS, argumentsOf, gist } from "../parts/arguments.js";
import { Fold, notice, pre, problem, tag, toneOf } from "../parts/basics.js";
import { Markdown } from "../parts/markdown.js";
import { secsOf } from "./spans.js";

const STATUSES = { unknown: "outcome unknown" };

export const isModel = (call) => call.kind === "model" || call.kind === "summary";
export const nameOf = (call) => call.name ?? call.kind;

export function gistOf(call) {
  if (isModel(call)) return exact(call.output.slice(0, GIST_CHARS).replace(/[`*#]/g, ""));
  return call.kind === "runtime" ? "" : gist(call.arguments);
}

export function usageText({ input_tokens, output_tokens, cached_tokens, cost_usd }) {
  const cached = cached_tokens ? ` (${compact(cached_tokens)} cached)` : "";
  return `${compact(input_tokens)} in${cached}, ${compact(output_tokens)} out${cost_usd == null ? "" : ` · ${money(cost_usd)}`}`;
}

/** What was not routine about it. */
export function marksOf({ status, exit_code, restored, setbacks }) {
  const retries = setbacks.filter((setback) => setback.wait_secs != null).length;
  return [
    retries > 0 && tag(retries > 1 ? `${retries} retries` : "1 retry", "wait"),
    retries < setbacks.length && tag("fallback", "wait"),
    restored && tag("files restored", "wait", restored),
    !["ok", "running"].includes(status) &&
      tag(exit_code ? `exit ${exit_code}` : (STATUSES[status] ?? words(status)), toneOf(status)),
  ];
}

/** The call with nothing cut, which is read only once it is looked at. */
function useWhole(runId, call) {
  const { data, error } = useRead(call.cut && path`/runs/${runId}/calls/${call.call_id}`, {}, 0, call.status);
  return [call.cut && data?.status === call.status ? data : call, error];
}

function LiveOutput({ live, call }) {
  const text = live.use().get(call.call_id)?.text;
  const box = useRef();
  const atEnd = !box.current || box.current.scrollHeight - box.current.scrollTop - box.current.clientHeight < 24;
  useLayoutEffect(() => void (atEnd && box.current?.scrollTo(0, box.current.scrollHeight)), [text]);
  return text ? el("pre.output", { ref: box }, terminal(text)) : null;
}

export function LiveReply({ live, call }) {
  const text = live.use().get(call.call_id)?.text;
  return text ? h(Markdown, { text, class: "streaming" }) : el("p.thinking", {}, "Thinking…");
}

export function WholeReply({ runId, call }) {
  return h(Markdown, { text: useWhole(runId, call)[0].output });
}

export function setbackList({ setbacks }) {
  const next = (secs) => (secs == null ? "Went on to a fallback." : `Asked again after ${duration(secs)}.`);
  return setbacks.map(({ error, wait_secs }) => notice("wait", error, " ", el("b", {}, next(wait_secs))));
}

export function CallBody({ runId, call: given, live }) {
  const [call, error] = useWhole(runId, given);
  const isProse = (isModel(call) || call.kind === "child") && call.status === "ok";
  const output = call.output && (isProse ? h(Markdown, { text: call.output }) : pre(terminal(call.output), "output"));
  return h(
    Fragment,
    {},
    problem(error),
    setbackList(call),
    call.restored && notice("wait", call.restored.replace(/^\[|\]$/g, "")),
    argumentsOf(call.arguments),
    call.status === "running" ? h(isModel(call) ? LiveReply : LiveOutput, { live, call }) : output,
  );
}

export function callFold(call, { runId, live, now }) {
  const secs = secsOf(call, now);
  return h(Fold, {
    key: call.call_id,
    class: `call ${toneOf(call.status)}`,
    open: call.status === "running" && secs > 0.5 && call.kind === "tool",
    summary: [
      el("b", {}, nameOf(call)),
      el("span.gist.mono", {}, gistOf(call)),
      call.child_run_id && el("a", { href: runHref(call.child_run_id) }, "Open child"),
      marksOf(call),
      el("span.took", {}, secs != null && duration(secs)),
    ],
    body: () => h(CallBody, { runId, call, live }),
  });
}
