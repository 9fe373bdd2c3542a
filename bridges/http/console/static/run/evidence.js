// Whether the checks passed on the files that a turn delivered.

import { exact } from "../lib/foreign.js";
import { counted, words } from "../lib/format.js";
import { el } from "../lib/ui.js";
import { badge, tag, toneOf } from "../parts/basics.js";

const VERDICTS = {
  fresh: "The checks passed on exactly these files",
  stale: "Something changed after the checks ran",
  failed: "A check failed",
  skipped: "The checks were not run",
  blocked: "The checks could not run",
};

function checkLine({ lane, command, status, reason, agent, exit_code, attempts, signatures, changed, paths, detail }) {
  const notes = [
    agent,
    reason === "exit_status" ? `exit ${exit_code}` : words(reason),
    (paths.length ? paths : changed.map(words)).join(", "),
    attempts > 1 && counted(attempts, "attempt"),
    status === "fresh" && signatures.length > 0 && "flaky",
    detail,
  ];
  return el(
    "li",
    {},
    badge(status, lane),
    el("code", {}, exact(command)),
    el("span.dim", {}, notes.filter(Boolean).join(" · ")),
  );
}

const isQualified = (status, changedTests) => status === "fresh" && changedTests > 0;

/** The status, for wherever it is shown by itself. */
export const verdict = (status, changedTests) =>
  isQualified(status, changedTests) ? tag("fresh, tests changed", "wait") : tag(status, toneOf(status));

export function evidence({ status, checks, tests_changed, files }) {
  const qualified = isQualified(status, tests_changed.length);
  return el(
    "section.evidence",
    { class: qualified ? "wait" : toneOf(status), "aria-label": "Evidence" },
    el(
      "header",
      {},
      el("strong", {}, `Evidence: ${status}`),
      el("span", {}, VERDICTS[status], qualified && ", but with changed tests"),
      files && el("span.mono.dim", { title: `Files ${files}` }, files.slice(0, 12)),
    ),
    el("ul", {}, checks.map(checkLine)),
    tests_changed.length > 0 &&
      el(
        "p",
        {},
        "The tests or their setup were changed in this turn: ",
        el("code", {}, exact(tests_changed.join(", "))),
      ),
  );
}
