// The page of one run.

import { path, post } from "../lib/api.js";
import { money } from "../lib/format.js";
import { useNow } from "../lib/loading.js";
import { href, runHref } from "../lib/place.js";
import { el, h, useLayoutEffect, useRef } from "../lib/ui.js";
import { badge, loaded, notice, problem, runLink, useTitle } from "../parts/basics.js";
import { Composer } from "../parts/composer.js";
import { Action, forkButton } from "./actions.js";
import { Conversation } from "./conversation.js";
import { Files } from "./files.js";
import { isActive, useRun } from "./following.js";
import { spansOf } from "./spans.js";
import { summary } from "./summary.js";
import { Timeline } from "./timeline.js";

const TABS = { conversation: "Conversation", timeline: "Timeline", files: "Files" };
const TITLE_CHARS = 200;

function titleOf(run) {
  const text = run.turns
    .find((turn) => turn.text)
    ?.text.trim()
    .slice(0, TITLE_CHARS)
    .split("\n")[0];
  return text || (run.origin_run_id ? `Fork after step ${run.origin_step}` : "Untitled");
}

function actions({ run_id: runId, state, turns }) {
  const current = turns.find((turn) => isActive(turn.state));
  const hasChecks = turns.some((turn) => turn.result?.verification);
  const action = (verb, label, body = {}) => h(Action, { key: verb, runId, verb, body }, label);
  return [
    current && action("cancel", "Cancel", { task_id: current.task_id }),
    (state === "failed" || state === "cancelled") && action("retry", "Retry"),
    !current && hasChecks && state !== "retired" && action("verify", "Run checks"),
    forkButton(runId),
  ];
}

/** The journal has a run as pending until its first reply is whole, but text that arrives shows a worker at it. */
function State({ run, live }) {
  const texts = live.use();
  const isHeard =
    run.state === "pending" && run.turns.some((turn) => !turn.ended_at && texts.has(turn.steps.at(-1)?.model.call_id));
  return el("span", { role: "status" }, badge(isHeard ? "running" : run.state));
}

function head(run, tab, live) {
  const link = ([name, label], index) =>
    el(
      "a",
      { href: runHref(run.run_id, name), "aria-current": name === tab ? "page" : null, "data-key": index + 1 },
      label,
    );
  return el(
    "header.run-head",
    {},
    el(
      "p.dim.gist",
      {},
      el("a", { href: href(["runs"]) }, "Runs"),
      run.parent_run_id && [" / ", runLink(run.parent_run_id)],
      " / ",
      el("span.mono", {}, run.run_id),
    ),
    el(
      "div.heading",
      {},
      el("h1.gist", {}, titleOf(run)),
      h(State, { run, live }),
      el("span.dim.cost", {}, run.usage.cost_usd > 0 && money(run.usage.cost_usd)),
      el("div.actions", {}, !run.parent_run_id && actions(run)),
    ),
    el("nav.tabs", { "aria-label": "Views of the run" }, Object.entries(TABS).map(link)),
  );
}

function warnings({ stalls, undelivered }) {
  return [
    stalls.map(({ problem, command }) => notice("wait", problem, " ", el("code", {}, command))),
    undelivered.map(({ destination, error }) => notice("bad", `A reply did not reach ${destination}: ${error}`)),
  ];
}

/** It stays at its end as that grows, unless the reader has scrolled up. */
function Tail({ children }) {
  const box = useRef();
  useLayoutEffect(() => {
    const view = box.current;
    let [atEnd, top] = [true, 0];
    const stick = () => atEnd && view.scrollTo(0, view.scrollHeight);
    const growth = new ResizeObserver(stick);
    view.addEventListener("scroll", () => {
      atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 24 || (atEnd && view.scrollTop >= top);
      top = view.scrollTop;
    });
    view.addEventListener("click", (event) => event.target.closest("summary, .more, .pager") && (atEnd = false));
    for (const each of [view, view.firstChild]) growth.observe(each);
    stick();
    return () => growth.disconnect();
  }, []);
  return el("div.tail", { ref: box }, el("div.conversation", {}, children));
}

function talk(props) {
  const { run, spans } = props;
  const send = (text, key) => post(path`/runs/${run.run_id}/messages`, { text }, key);
  const composer = h(Composer, { draft: run.run_id, label: `Message ${run.agent ?? "the agent"}`, verb: "Send", send });
  const isOpen = run.state !== "retired" && !run.parent_run_id;
  return el(
    "div.talk",
    {},
    el("div.thread", {}, h(Tail, {}, h(Conversation, props)), isOpen && composer),
    summary(run, spans),
  );
}

export function Run({ runId, tab: wanted, ...rest }) {
  const { data: run, error, live } = useRun(runId);
  const now = Math.max(useNow(["pending", "running"].includes(run?.state) ? 500 : 10_000), run?.updated_at ?? 0);
  useTitle(run ? titleOf(run) : "Run");
  if (!run) return el("div.page", {}, loaded({ error }));

  const tab = Object.hasOwn(TABS, wanted) ? wanted : "conversation";
  const spans = run.turns.flatMap((turn) => spansOf(turn, now)).sort((a, b) => a.start - b.start);
  const props = { run, spans, live, now, ...rest };
  return el(
    "div.run",
    {},
    head(run, tab, live),
    el("div.warnings", {}, error?.code !== "offline" && problem(error), warnings(run)),
    tab === "conversation" ? talk(props) : h(tab === "timeline" ? Timeline : Files, props),
  );
}
