// The list of runs.

import { NONE, compact, counted, duration, money, shortId, whole, words } from "../lib/format.js";
import { useRead } from "../lib/loading.js";
import { refine, runHref } from "../lib/place.js";
import { el, h, useEffect, useState } from "../lib/ui.js";
import { agentSelect, badge, button, empty, heading, loaded, select, table, useTitle, when } from "../parts/basics.js";
import { verdict } from "../run/evidence.js";

const STATES = ["running", "waiting", "pending", "completed", "failed", "cancelled", "retired", "unreadable"];
const TYPING_MS = 150;

const channelOf = (run) => [run.bridge, run.channel].filter(Boolean).join(":");

function titleCell(run) {
  const about = [
    run.agent,
    channelOf(run),
    run.principal,
    run.origin_run_id && `fork of ${shortId(run.origin_run_id)}`,
  ];
  return [
    el("a.whole", { href: runHref(run.run_id), "data-row": true }, run.title || "Untitled"),
    el(
      "small",
      {},
      el("span.mono", {}, shortId(run.run_id)),
      about.filter(Boolean).map((part) => ` · ${part}`),
    ),
  ];
}

const COLUMNS = [
  [
    "State",
    (run) => [badge(run.state), run.state === "failed" && run.reason && el("small", {}, words(run.reason))],
    "state",
  ],
  ["Run", titleCell, "grow"],
  [
    "Checks",
    (run) => run.verification && run.verification !== "skipped" && verdict(run.verification, run.changed_tests),
    "wide",
  ],
  ["Steps", (run) => whole(run.steps), "number wide"],
  ["Tokens", (run) => compact(run.input_tokens + run.output_tokens), "number wide"],
  ["Cost", (run) => money(run.cost_with_children_usd), "number wide"],
  ["Working", (run) => (run.working_secs ? duration(run.working_secs) : NONE), "number wide"],
  ["Updated", (run) => when(run.updated_at), "number dim"],
];

/** It reports its text once the typing pauses. */
function Search({ value = "", search, ...props }) {
  const [text, setText] = useState(value);
  useEffect(() => setText((typed) => (typed.trim() === value ? typed : value)), [value]);
  useEffect(() => {
    const timer = setTimeout(() => text.trim() !== value && search(text.trim()), TYPING_MS);
    return () => clearTimeout(timer);
  }, [text]);
  const onInput = (event) => setText(event.target.value);
  return el("input", {
    type: "search",
    maxLength: 256,
    "aria-label": props.placeholder,
    value: text,
    onInput,
    ...props,
  });
}

export function Runs({ query, agents }) {
  const { agent, state, channel, text, order, after } = query;
  const found = useRead("/runs", { agent, state, channel, text, order, after }, 1000);
  const filter = (name) => (value) => refine({ [name]: value, after: null });
  const turn = (cursor) => () => {
    refine({ after: cursor });
    document.querySelector(".page").scrollTo(0, 0);
  };
  useTitle("Runs");

  const nothing =
    agent || state || channel || text
      ? empty("No run matches", el("a", { href: "#/runs" }, "Clear the filters"))
      : empty("No runs yet", "Start one with New run, or with ", el("code", {}, "headrace submit"), ".");
  return el(
    "div.page",
    {},
    heading("Runs", found.data && counted(found.data.total, "run")),
    el(
      "div.filters",
      { role: "search" },
      h(Search, {
        class: "grow",
        placeholder: "Search text and ids",
        "data-key": "/",
        value: text,
        search: filter("text"),
      }),
      h(Search, { placeholder: "Channel", value: channel, search: filter("channel") }),
      agentSelect(agents, agent, filter("agent")),
      select("State", state, [["", "All states"], ...STATES.map((name) => [name, name])], filter("state")),
      select(
        "Order",
        order,
        [
          ["", "Newest"],
          ["updated", "Last active"],
        ],
        filter("order"),
      ),
    ),
    loaded(found, ({ runs, next }) => [
      runs.length
        ? el(
            "div.card.runs",
            {},
            table(COLUMNS, runs, (run) => run.run_id),
          )
        : nothing,
      el("div.pager", {}, after && button("Back to the newest", turn(null)), next && button("Older", turn(next))),
    ]),
  );
}
