// Cost and latency over time.

import { NONE, compact, counted, duration, money, whole } from "../lib/format.js";
import { useNow, useRead } from "../lib/loading.js";
import { refine } from "../lib/place.js";
import { el, h, sum } from "../lib/ui.js";
import { agentSelect, empty, heading, loaded, notice, segments, table, useTitle } from "../parts/basics.js";
import { Chart } from "../parts/chart.js";

const CLOCK = { hour: "numeric", minute: "2-digit" };
const PERIODS = {
  hour: { label: "Hour", bucket: "minute", secs: 60, count: 60, dates: CLOCK },
  day: { label: "24 hours", bucket: "hour", secs: 3600, count: 24, dates: CLOCK },
  week: { label: "7 days", bucket: "hour", secs: 3600, count: 168, dates: { weekday: "short", hour: "numeric" } },
  month: {
    label: "30 days",
    bucket: "day",
    secs: 86400,
    count: 30,
    dates: { month: "short", day: "numeric", timeZone: "UTC" },
  },
};
const COLOURS = ["c1", "c2", "c3", "c4", "c5"];

const total = (buckets, field) => sum(buckets, (bucket) => bucket[field]);
const share = (part, all) => (all ? `${Math.round((100 * part) / all)}%` : NONE);
const tokens = (buckets) => total(buckets, "input_tokens") + total(buckets, "output_tokens");

const AGENT_COLUMNS = [
  ["Agent", ([agent]) => agent, "grow"],
  ["Turns", ([, own]) => whole(total(own, "turns")), "number"],
  ["Failed", ([, own]) => whole(total(own, "failed_turns")), "number"],
  ["Model calls", ([, own]) => whole(total(own, "model_calls")), "number wide"],
  ["Tokens", ([, own]) => compact(tokens(own)), "number wide"],
  ["Cost", ([, own]) => money(total(own, "cost_usd")), "number"],
];

function tiles(buckets) {
  const of = (field) => total(buckets, field);
  const tile = (name, value, note) =>
    el("div.card", {}, el("span.dim", {}, name), el("strong", {}, value), el("small", {}, note));
  return el(
    "div.tiles",
    {},
    tile("Cost", money(of("cost_usd")), `${money(of("turns") ? of("cost_usd") / of("turns") : null)} a turn`),
    tile("Turns", whole(of("turns")), `${share(of("failed_turns"), of("turns"))} failed`),
    tile("Model calls", whole(of("model_calls")), `${compact(of("output_tokens"))} tokens written`),
    tile("Tokens", compact(tokens(buckets)), `${share(of("cached_tokens"), of("input_tokens"))} of input cached`),
  );
}

function report({ since, until, bucket_secs, buckets }, period) {
  const times = Array.from(
    { length: Math.round((until - since) / bucket_secs) },
    (_, index) => since + index * bucket_secs,
  );
  const dates = new Intl.DateTimeFormat(undefined, period.dates);
  const byTime = Map.groupBy(buckets, (bucket) => bucket.at);
  const byAgent = [...Map.groupBy(buckets, (bucket) => bucket.agent)].sort(
    ([, a], [, b]) => total(b, "cost_usd") - total(a, "cost_usd"),
  );
  const line = (name, colour, value) => ({ name, colour, values: times.map((at) => value(byTime.get(at) ?? [])) });
  const chart = (title, format, series, more) =>
    h(Chart, { title, format, series, labels: times.map((at) => dates.format(at * 1000)), ...more });

  const named = byAgent.slice(0, COLOURS.length).map(([agent]) => agent);
  const costOf = (wanted) => (own) =>
    total(
      own.filter(({ agent }) => wanted(agent)),
      "cost_usd",
    );
  const costs = named.map((name, index) =>
    line(
      name,
      COLOURS[index],
      costOf((agent) => agent === name),
    ),
  );
  if (byAgent.length > named.length)
    costs.push(
      line(
        "others",
        "idle",
        costOf((agent) => !named.includes(agent)),
      ),
    );

  // Percentiles of several agents cannot be merged, so each period shows its slowest agent.
  const slowest = (field) => (own) =>
    own.some((bucket) => bucket[field] != null) ? Math.max(...own.map((bucket) => bucket[field])) : null;
  const latency = (title, what) =>
    chart(
      byAgent.length > 1 ? `${title}, slowest agent` : title,
      duration,
      [line("median", "c1", slowest(`${what}_p50_secs`)), line("95th percentile", "c3", slowest(`${what}_p95_secs`))],
      { isTime: true },
    );
  const turns = [
    line("completed or cancelled", "c1", (own) => total(own, "turns") - total(own, "failed_turns")),
    line("failed", "bad", (own) => total(own, "failed_turns")),
  ];
  const unpriced = total(buckets, "unpriced_calls");
  return el(
    "div.stack",
    {},
    tiles(buckets),
    unpriced > 0 && notice("wait", `The cost leaves out ${counted(unpriced, "model call")} of unknown price.`),
    el(
      "div.columns",
      {},
      chart("Cost", money, costs, { stacked: true }),
      chart("Turns", whole, turns, { stacked: true, least: 2 }),
      latency("Model call time", "model"),
      latency("Turn time", "turn"),
    ),
    el(
      "div.card",
      {},
      table(AGENT_COLUMNS, byAgent, ([agent]) => agent),
    ),
  );
}

export function Usage({ query, agents }) {
  const name = Object.hasOwn(PERIODS, query.period) ? query.period : "day";
  const period = PERIODS[name];
  const until = (Math.floor(useNow(5000) / period.secs) + 1) * period.secs;
  const found = useRead(
    "/usage",
    { bucket: period.bucket, since: until - period.count * period.secs, until, agent: query.agent },
    5000,
  );
  const periods = Object.entries(PERIODS).map(([each, { label }]) => [each, label]);
  useTitle("Usage");
  return el(
    "div.page",
    {},
    heading(
      "Usage",
      null,
      agentSelect(agents, query.agent, (agent) => refine({ agent })),
      segments("Period", name, periods, (period) => refine({ period })),
    ),
    loaded(found, (data) =>
      data.buckets.length ? report(data, period) : empty("Nothing ended in this period", "Try a longer one."),
    ),
  );
}
