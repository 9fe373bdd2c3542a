// The open questions and approvals of all runs.

import { counted } from "../lib/format.js";
import { useRead } from "../lib/loading.js";
import { refine, runHref } from "../lib/place.js";
import { el, h } from "../lib/ui.js";
import { agentSelect, button, empty, heading, loaded, runLink, useTitle, when } from "../parts/basics.js";
import { RequestCard } from "../parts/request.js";

const idsOf = (rows) => rows.map(({ request }) => request.request_id).join();

export function Inbox({ query: { agent, after }, agents, me, answered }) {
  const found = useRead("/requests", { agent, after }, 1000);
  const reload = () => [found.reload(), answered()];
  useTitle("Inbox");

  const card = ({ run_id, asked_by, agent, title, opened_at, request }, index, all) =>
    h(
      RequestCard,
      { key: request.request_id, runId: run_id, request, position: idsOf(all.slice(0, index)), me, answered: reload },
      el(
        "p.origin",
        {},
        el("a.gist", { href: runHref(run_id) }, title || "Untitled"),
        el("span.dim", {}, agent, asked_by !== run_id && [" · from child ", runLink(asked_by)], " · ", when(opened_at)),
      ),
    );
  const total = found.data?.total;
  return el(
    "div.page.narrow",
    {},
    heading(
      "Inbox",
      total > 0 && `${counted(total, "request")}, oldest first`,
      agentSelect(agents, agent, (agent) => refine({ agent, after: null })),
    ),
    loaded(found, ({ requests, next }) => [
      el("div.stack", {}, requests.map(card)),
      !requests.length &&
        !after &&
        empty("Nothing waits for you", "Questions and approvals from every run appear here."),
      el(
        "div.pager",
        {},
        after && button("Back to the oldest", () => refine({ after: null })),
        next && button("Newer", () => refine({ after: next })),
      ),
    ]),
  );
}
