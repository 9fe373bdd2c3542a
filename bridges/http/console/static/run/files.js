// What a run has changed since its start, and its files to download.

import { path, queryOf, request } from "../lib/api.js";
import { exact } from "../lib/foreign.js";
import { bytes } from "../lib/format.js";
import { useAction, useRead } from "../lib/loading.js";
import { el, h } from "../lib/ui.js";
import { button, loaded, notice, problem, table } from "../parts/basics.js";
import { Diff, Some } from "../parts/diff.js";

const PAGE_FILES = 200;

/** The type keeps a browser from ever showing it as a page of this origin. */
async function save(runId, file) {
  const response = await request(path`/runs/${runId}/files/content` + queryOf({ path: file.path }));
  const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: file.path.split("/").at(-1) }).click();
  URL.revokeObjectURL(href);
}

export function Files({ run }) {
  const runId = run.run_id;
  const version = run.turns
    .map((turn) => `${turn.state}${turn.steps.findLast((step) => step.changed_files)?.step}`)
    .join();
  const found = useRead(path`/runs/${runId}/files`, {}, 0, version);
  const { act, error } = useAction();
  const saver = (file) =>
    button("Download", () => act(() => save(runId, file)), { class: "bare", "aria-label": `Download ${file.path}` });
  const columns = [
    [
      "Path",
      (file) => [
        el("span.mono", {}, exact(file.path)),
        file.target && ` → ${exact(file.target)}`,
        file.why && el("small", {}, `Not stored: ${file.why}`),
      ],
      "grow",
    ],
    ["Size", (file) => file.kind === "file" && bytes(file.size), "number"],
    ["", (file) => file.kind === "file" && saver(file)],
  ];
  const show = (some) =>
    el(
      "div.card",
      {},
      table(columns, some, (file) => file.path),
    );
  return el(
    "div.files.stack",
    {},
    loaded(found, ({ files, unsaved }) => [
      unsaved && notice("wait", `These are not the latest files, since the workspace could not be saved: ${unsaved}.`),
      el("h2", {}, "Changed since the start"),
      h(Diff, { route: path`/runs/${runId}/diff`, version }),
      el("h2", {}, "Workspace"),
      problem(error),
      files.length
        ? h(Some, { items: files.filter((file) => file.kind !== "folder"), size: PAGE_FILES, noun: "file", show })
        : el("p.dim", {}, "It is empty."),
    ]),
  );
}
