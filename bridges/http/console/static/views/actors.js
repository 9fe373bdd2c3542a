// Who is alive, and how much work waits.

import { counted, whole } from "../lib/format.js";
import { useRead } from "../lib/loading.js";
import { el, percent } from "../lib/ui.js";
import { badge, empty, heading, loaded, notice, table, useTitle, when } from "../parts/basics.js";

/** The queues that are not named after the kind of actor that serves them. */
const SERVED_BY = { intake: "supervisor", answers: "supervisor", timers: "supervisor" };
const CORE = ["supervisor", "model", "executor", "host"];

const meter = (share, tone) => el("span.meter", {}, el("i", { class: tone, style: { width: percent(share) } }));

const ACTOR_COLUMNS = [
  ["Actor", (actor) => [actor.kind, actor.trouble && el("small.bad", {}, actor.trouble)], "grow"],
  ["Pool", (actor) => actor.pool, "dim"],
  ["Load", ({ busy, capacity }) => capacity && [meter(busy / capacity, "busy"), `${busy} of ${capacity}`], "number"],
  ["State", (actor) => badge(actor.state)],
];

function processCard(actors) {
  const [{ id, name, pid, since }] = actors;
  const head = el("header", {}, el("h3", {}, name), el("span.dim", {}, `process ${pid} · started `, when(since)));
  return el(
    "section.card",
    { key: id },
    head,
    table(ACTOR_COLUMNS, actors, (actor) => actor.kind),
  );
}

function queueCard(queues, actors) {
  const deepest = Math.max(10, ...queues.map((queue) => queue.waiting));
  const isUnserved = ({ name, pool, waiting }) => {
    const kind = SERVED_BY[name] ?? name;
    return waiting > 0 && CORE.includes(kind) && actors?.every((actor) => actor.kind !== kind || actor.pool !== pool);
  };
  const columns = [
    ["Queue", (queue) => queue.name, "grow"],
    ["Pool", (queue) => queue.pool, "dim"],
    ["Waiting", ({ waiting }) => [waiting > 0 && meter(waiting / deepest, "wait"), whole(waiting)], "number"],
    ["Taken", (queue) => whole(queue.taken), "number"],
  ];
  return [
    queues
      .filter(isUnserved)
      .map(({ name, pool }) => notice("wait", `Work waits for ${name} in the pool ${pool}, and no actor serves it.`)),
    el(
      "section.card",
      {},
      table(columns, queues, ({ name, pool }) => `${name}~${pool}`),
    ),
  ];
}

export function Actors() {
  const alive = useRead("/actors", {}, 2000);
  const queued = useRead("/queues", {}, 2000);
  const actors = alive.data?.actors;
  const processes = [...Map.groupBy(actors ?? [], (actor) => actor.id).values()];
  useTitle("Actors");

  const nobody = empty("No actor answers", "Start them with ", el("code", {}, "headrace up"), ".");
  return el(
    "div.page",
    {},
    heading("Actors", actors && `${counted(actors.length, "actor")} alive`),
    el(
      "div.columns",
      {},
      el(
        "div.stack",
        {},
        el("h2", {}, "Processes"),
        loaded(alive, () => (processes.length ? processes.map(processCard) : nobody)),
      ),
      el(
        "div.stack",
        {},
        el("h2", {}, "Queues"),
        loaded(queued, ({ queues }) => queueCard(queues, actors)),
      ),
    ),
  );
}
