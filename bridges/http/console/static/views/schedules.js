// Schedules, with their next times and their history.

import { path, post } from "../lib/api.js";
import { NONE, counted, duration, moment } from "../lib/format.js";
import { useAction, useRead } from "../lib/loading.js";
import { el, h } from "../lib/ui.js";
import {
  Fold,
  badge,
  button,
  empty,
  facts,
  heading,
  loaded,
  problem,
  runLink,
  table,
  tag,
  useTitle,
  when,
} from "../parts/basics.js";

const FIRING_COLUMNS = [
  ["State", (firing) => badge(firing.state)],
  ["Due", (firing) => moment(firing.due), "wide"],
  [
    "Cause",
    ({ cause, principal, detail }) => [cause, principal && ` by ${principal}`, detail && el("small", {}, detail)],
    "grow",
  ],
  ["Took", ({ due, ended_at }) => (ended_at ? duration(ended_at - due) : NONE), "number"],
  ["Runs", (firing) => el("span.links", {}, firing.run_ids.map(runLink))],
];

function History({ agent, name }) {
  const found = useRead(path`/schedules/${name}/firings`, { agent }, 2000);
  return loaded(found, ({ firings }) => table(FIRING_COLUMNS, firings, (firing) => firing.id));
}

function Schedule({ agent, schedule, next_times: [next], last, reload }) {
  const { name, cron, at, timezone = "UTC", prompt, prepare, destination, paused } = schedule;
  const { act, busy, error } = useAction();
  const fire = () => act((key) => post(path`/schedules/${name}/trigger`, { agent }, key).then(reload));
  return el(
    "section.card.schedule",
    { "aria-label": name },
    el(
      "header",
      {},
      el("h3", {}, name),
      el("span.dim", {}, agent),
      paused && tag("paused", "wait"),
      button("Run now", fire, { disabled: busy }),
    ),
    problem(error),
    el("p.prompt", {}, prompt ?? ["Its tasks come from ", el("code", {}, prepare), "."]),
    facts([
      ["When", cron || at ? [el("code", {}, cron ?? at), ` ${timezone}`] : "When triggered"],
      ["Next", next && !paused ? when(next) : NONE],
      ["Last", last ? [badge(last.state), " ", when(last.due)] : "Never"],
      ["Posts to", destination],
    ]),
    last && h(Fold, { summary: ["History"], body: () => h(History, { agent, name }) }),
  );
}

export function Schedules() {
  const found = useRead("/schedules", { next_times: 1 }, 2000);
  const card = (info) => h(Schedule, { key: `${info.agent}/${info.schedule.name}`, ...info, reload: found.reload });
  useTitle("Schedules");
  return el(
    "div.page.narrow",
    {},
    heading("Schedules", found.data && counted(found.data.schedules.length, "schedule")),
    loaded(found, ({ schedules }) =>
      schedules.length
        ? el("div.stack", {}, schedules.map(card))
        : empty("No schedules", "Add ", el("code", {}, "[[schedules]]"), " to an agent's headrace.toml."),
    ),
  );
}
