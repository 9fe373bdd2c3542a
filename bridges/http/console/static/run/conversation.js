// A run as a conversation: messages, replies, folded calls, requests and results.

import { exact } from "../lib/foreign.js";
import { counted, duration, words } from "../lib/format.js";
import { Fragment, el, h, useState } from "../lib/ui.js";
import { Fold, badge, button, notice, pre, runLink, tag, when } from "../parts/basics.js";
import { Markdown } from "../parts/markdown.js";
import { RequestCard, asking } from "../parts/request.js";
import { forkButton } from "./actions.js";
import { LiveReply, WholeReply, callFold, marksOf, nameOf, usageText } from "./call.js";
import { StepChanges } from "./changes.js";
import { evidence } from "./evidence.js";
import { secsOf } from "./spans.js";

const PAGE_ITEMS = 60;
const LONG_SPANS = 400;
const ASKING = ["ask_human", "request_approval"];
const MESSAGE_CHARS = 4000;

/** The runtime's own errands are in the timeline, and here only if they went wrong. */
const isTold = (call) => call.kind !== "runtime" || !["ok", "running", "pending"].includes(call.status);

function Message({ turn: { text, command, principal, submitted_at, attachments, joined, state } }) {
  const [isWhole, setWhole] = useState(false);
  const shown = isWhole ? text : text.slice(0, MESSAGE_CHARS);
  return el(
    "article.message",
    {},
    el(
      "header",
      {},
      el("b", {}, principal ?? "Task"),
      when(submitted_at),
      joined && tag("steered the turn"),
      state === "pending" && tag("queued"),
    ),
    command ? el("code", {}, `/${command}`) : pre(shown, "prompt"),
    shown !== text && button("Show all", () => setWhole(true), { class: "more" }),
    attachments.map((name) => tag(exact(name))),
  );
}

function Reply({ call, answer, runId, live }) {
  const [isWhole, setWhole] = useState(false);
  if (call.status === "running") return h(LiveReply, { live, call });
  if (call.status !== "ok" || !call.output) return null;
  if (call.cut && answer?.startsWith(call.output)) return h(Markdown, { text: answer });
  if (isWhole) return h(WholeReply, { runId, call });
  return [h(Markdown, { text: call.output }), call.cut && button("Show all", () => setWhole(true), { class: "more" })];
}

function decided({ request, outcome, principal, answer, opened_at, closed_at }) {
  return h(Fold, {
    key: request.request_id,
    class: "call",
    summary: [
      badge(outcome),
      el("span.gist", {}, principal && `by ${principal} · `, exact(answer ?? request.tool ?? request.prompt)),
      el("span.took", {}, duration(closed_at - opened_at)),
    ],
    body: () => [asking(request), answer && pre(exact(answer), "output")],
  });
}

function stepView(step, turn, context) {
  const { model } = step;
  const { runId, live, now } = context;
  const answer = step === turn.steps.at(-1) ? turn.result?.response : null;
  const asked = turn.requests.filter((each) => each.step === step.step);
  const isRequest = (call) => asked.length > 0 && ASKING.includes(call.name) && call.status !== "invalid";
  const calls = [
    asked.filter((each) => each.closed_at).map(decided),
    step.calls.filter((call) => !isRequest(call)).map((call) => callFold(call, context)),
    step.changed_files && h(StepChanges, { runId, step, isLong: context.isLong }),
  ];
  return el(
    "article.step",
    { key: step.step, "aria-label": `Step ${step.step}` },
    el("span.number", {}, step.step),
    el(
      "header",
      {},
      el(
        "span.gist",
        {},
        [nameOf(model), duration(secsOf(model, now)), model.usage && usageText(model.usage)]
          .filter(Boolean)
          .join(" · "),
      ),
      marksOf(model),
      model.status === "ok" &&
        step.calls.every((call) => call.ended_at) &&
        forkButton(runId, step.step, { class: "bare" }),
    ),
    h(Reply, { call: model, answer, runId, live }),
    el("div.calls", {}, calls),
  );
}

function resultView(turn) {
  const { state, reason, response, output, error, usage, verification, unsaved } = turn.result;
  const last = turn.steps.at(-1)?.model;
  const isShown = last?.output && (last.cut ? response.startsWith(last.output) : response === last.output);
  const took = turn.started_at && duration(turn.ended_at - turn.started_at);
  const notes = [
    state !== "completed" && reason !== state && words(reason),
    took,
    turn.steps.length && counted(turn.steps.length, "step"),
    usage.input_tokens && usageText(usage),
  ];
  return el(
    "article.result",
    { key: `result ${turn.task_id}` },
    response && !isShown && h(Markdown, { text: response }),
    output != null && pre(JSON.stringify(output, null, 2), "output"),
    error && notice(state === "failed" ? "bad" : "wait", error),
    unsaved && notice("wait", `The latest changes to the files are only on the executor: ${unsaved}`),
    verification && evidence(verification),
    el("footer", {}, badge(state), el("span.dim", {}, notes.filter(Boolean).join(" · "))),
  );
}

/** `[at, build]` for each thing to show, in order. Only those in view are built. */
function itemsOf(run, context) {
  const items = run.turns.flatMap((turn) => {
    const apart = (view, key) => el("div.calls.apart", { key }, view);
    const loose = turn.requests.filter((asked) => asked.step == null && asked.closed_at);
    return [
      [turn.started_at ?? turn.ended_at ?? Infinity, () => h(Message, { key: turn.task_id, turn })],
      ...turn.steps.map((step) => [step.model.started_at ?? step.model.ended_at, () => stepView(step, turn, context)]),
      ...turn.calls
        .filter(isTold)
        .map((call) => [
          call.started_at ?? call.ended_at,
          () => apart(callFold(call, context), `call ${call.call_id}`),
        ]),
      ...loose.map((asked) => [asked.opened_at, () => apart(decided(asked), asked.request.request_id)]),
      ...(turn.ended_at && turn.result && !turn.joined ? [[turn.ended_at, () => resultView(turn)]] : []),
    ];
  });
  return items.sort(([a], [b]) => (a === b ? 0 : (a ?? Infinity) < (b ?? Infinity) ? -1 : 1));
}

export function Conversation({ run, spans, live, now, me, answered }) {
  const runId = run.run_id;
  const items = itemsOf(run, { runId, live, now, isLong: spans.length > LONG_SPANS });
  const [first, setFirst] = useState(Math.max(0, items.length - PAGE_ITEMS));
  const from = Math.min(first, items.length);
  const earlier = (count) => () => setFirst(Math.max(0, from - count));
  // The view keeps to its end, so a request below moves a card as well as one above.
  const position = run.requests.map((request) => request.request_id).join();
  const card = (request) => h(RequestCard, { key: request.request_id, runId, request, position, me, answered });
  return h(
    Fragment,
    {},
    run.origin_run_id &&
      notice(
        "idle",
        "Forked from ",
        runLink(run.origin_run_id),
        ` after step ${run.origin_step}. It has that run's conversation and files up to there.`,
      ),
    from > 0 &&
      el("div.pager", {}, button("Show earlier", earlier(PAGE_ITEMS)), button("Show from the start", earlier(from))),
    h(
      Fragment,
      {},
      items.slice(from).map(([, build]) => build()),
    ),
    run.parent_run_id && run.requests.length
      ? notice("wait", "It waits for a person. Answer in its parent, ", runLink(run.parent_run_id), ".")
      : run.requests.map(card),
  );
}
