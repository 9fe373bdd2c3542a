// The frame around every view: navigation, the state of the connection, and the dialogs.

import { online, post, signOut } from "../lib/api.js";
import { SHORTCUTS } from "../lib/keys.js";
import { useRead } from "../lib/loading.js";
import { go, href, place, runHref } from "../lib/place.js";
import { switchTheme } from "../lib/theme.js";
import { Fragment, el, h, useErrorBoundary, useState } from "../lib/ui.js";
import { Dialog, button, empty, iconButton, notice, select } from "../parts/basics.js";
import { Composer } from "../parts/composer.js";
import { icon, mark } from "../parts/icons.js";
import { Run } from "../run/page.js";
import { Actors } from "./actors.js";
import { Inbox } from "./inbox.js";
import { Runs } from "./runs.js";
import { Schedules } from "./schedules.js";
import { Usage } from "./usage.js";

export const PAGES = { runs: Runs, inbox: Inbox, schedules: Schedules, actors: Actors, usage: Usage };

function NewRun({ agents, close }) {
  const [chosen, choose] = useState(place.get().query.agent);
  const agent = agents.includes(chosen) ? chosen : agents[0];
  const send = async (text, key) => {
    const { run_id } = await post("/runs", { text, agent }, key);
    if (!run_id) throw new Error("The task is stored, and starts once a supervisor is up. See Actors.");
    close();
    go(runHref(run_id));
  };
  const which = select(
    "Agent",
    agent,
    agents.map((name) => [name, name]),
    choose,
  );
  const composer = h(
    Composer,
    { draft: "new", label: "What should the agent do?", verb: "Start", send, autofocus: true },
    which,
  );
  return h(Dialog, { title: "New run", close }, composer);
}

function Shortcuts({ close }) {
  const each = ([keys, does]) =>
    el(
      "div",
      {},
      el(
        "dt",
        {},
        keys.split(", ").map((key) => el("kbd", {}, key)),
      ),
      el("dd", {}, does),
    );
  return h(Dialog, { title: "Keyboard", close }, el("dl.shortcuts", {}, SHORTCUTS.map(each)));
}

function View({ page, runId, ...props }) {
  const [error] = useErrorBoundary((fault) => console.error(fault));
  if (error) return el("div.page", {}, notice("bad", `This view failed: ${error.message}. Reload the page.`));
  if (!Object.hasOwn(PAGES, page))
    return empty("There is no such page", el("a", { href: href(["runs"]) }, "See the runs"));
  return h(page === "runs" && runId ? Run : PAGES[page], { runId, ...props });
}

export function Shell() {
  const { parts, query } = place.use();
  const [page = "runs", runId, tab] = parts;
  const [Shown, setShown] = useState(null);
  const isOnline = online.use();
  const info = useRead("/info", {}, 30_000).data;
  const waiting = useRead("/requests", { limit: 1 }, 3000);
  const agents = Object.keys(info?.agents ?? {}).sort();
  const open = (dialog) => () => setShown(() => dialog);

  const link = (name) =>
    el(
      "a",
      { href: href([name]), "aria-current": name === page ? "page" : null },
      icon(name),
      el("span", {}, name[0].toUpperCase() + name.slice(1)),
      name === "inbox" && waiting.data?.total > 0 && el("b", {}, waiting.data.total),
    );
  const view = {
    key: `${page}/${runId}`,
    page,
    runId,
    tab,
    query,
    agents,
    me: info?.principal,
    answered: waiting.reload,
  };
  return h(
    Fragment,
    {},
    el(
      "header.side",
      {},
      el("a.brand", { href: href(["runs"]) }, mark(), "Headrace"),
      button([icon("plus"), "New run"], open(NewRun), { class: "new", "data-key": "n" }),
      el("nav", { "aria-label": "Views" }, Object.keys(PAGES).map(link)),
      el(
        "footer",
        {},
        el("span.dim", {}, info && (info.principal ?? `v${info.version}`)),
        iconButton("keys", "Keyboard shortcuts", open(Shortcuts), { "data-key": "?" }),
        iconButton("theme", "Switch between light and dark", switchTheme),
        iconButton("leave", "Sign out", signOut),
      ),
    ),
    el("main", {}, h(View, view)),
    el("div.offline", { role: "status" }, !isOnline && "Connection lost. Reconnecting…"),
    Shown && h(Shown, { agents, close: open(null) }),
  );
}
