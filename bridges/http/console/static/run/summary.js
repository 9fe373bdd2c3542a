// What a run has cost, where its time went, and what it is related to.

import { compact, duration, money, whole } from "../lib/format.js";
import { el } from "../lib/ui.js";
import { badge, facts, runLink, when } from "../parts/basics.js";
import { verdict } from "./evidence.js";
import { secsByKind } from "./spans.js";

const KINDS = { model: "Model", tool: "Tools", child: "Children", other: "Runtime", person: "Waiting" };
const CHILDREN = 50;

export function timeSplit(spans) {
  const secs = secsByKind(spans);
  const key = (kind) => el("span.key", { class: kind }, KINDS[kind], el("b", {}, duration(secs[kind])));
  return el(
    "div.legend",
    {},
    Object.keys(KINDS)
      .filter((kind) => kind in secs)
      .map(key),
  );
}

export function summary(run, spans) {
  const { usage } = run;
  const calls = spans.map((span) => span.call).filter(Boolean);
  const distinct = (names) => [...new Set(names)].filter(Boolean).join(", ");
  const proof = run.turns.at(-1)?.result?.verification;
  const child = ({ name, status, child_run_id }) =>
    el("li", { key: child_run_id }, badge(status, name), runLink(child_run_id));
  const children = calls.filter((call) => call.child_run_id);
  return el(
    "aside.summary",
    { "aria-label": "Summary" },
    el("h2", {}, "Run"),
    facts([
      ["Agent", run.agent],
      ["Started", when(run.created_at)],
      ["Evidence", proof && verdict(proof.status, proof.tests_changed.length)],
      ["Address", run.address],
      ["Replies to", run.reply_to],
      ["Parent", run.parent_run_id && runLink(run.parent_run_id)],
      ["Fork of", run.origin_run_id && runLink(run.origin_run_id)],
      ["Models", distinct(calls.filter((call) => call.kind === "model").map((call) => call.name))],
      ["Hosts", distinct(calls.map((call) => call.executor))],
    ]),
    el("h2", {}, "Usage"),
    facts([
      ["Cost", usage.cost_usd == null ? "unknown" : money(usage.cost_usd)],
      ["Steps", whole(run.turns.reduce((count, turn) => count + turn.steps.length, 0))],
      ["Tokens in", compact(usage.input_tokens)],
      ["Of those, cached", usage.cached_tokens > 0 && compact(usage.cached_tokens)],
      ["Tokens out", compact(usage.output_tokens)],
    ]),
    spans.length > 0 && [el("h2", {}, "Time"), timeSplit(spans)],
    children.length > 0 && [
      el("h2", {}, children.length > CHILDREN ? `Last ${CHILDREN} children` : "Children"),
      el("ul", {}, children.slice(-CHILDREN).map(child)),
    ],
  );
}
