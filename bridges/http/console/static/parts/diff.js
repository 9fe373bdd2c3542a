// Changes to files, as patches with line numbers.

import { exact } from "../lib/foreign.js";
import { counted } from "../lib/format.js";
import { useRead } from "../lib/loading.js";
import { el, h, useState } from "../lib/ui.js";
import { Fold, button, loaded } from "./basics.js";

const PAGE = { files: 100, lines: 500 };
const OPEN_FILES = 5;
const KINDS = { "+": "added", "-": "removed", " ": "same" };

function linesOf(patch) {
  const lines = [];
  let old, now;
  for (const line of patch.replace(/\n$/, "").split("\n")) {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    const kind = old != null && KINDS[line[0]];
    if (hunk) [old, now] = [Number(hunk[1]), Number(hunk[2])];
    else if (line.startsWith("diff --git ")) old = null;
    if (kind) lines.push({ kind, old: kind !== "added" && old++, now: kind !== "removed" && now++, text: line });
    else if (!/^(diff --git|---|\+\+\+|(new|deleted) file mode) /.test(line)) lines.push({ kind: "hunk", text: line });
  }
  return lines;
}

/** The first of many, and a button for more. */
export function Some({ items, size, noun, show }) {
  const [count, setCount] = useState(size);
  const more = items.length - count;
  return [
    show(items.slice(0, count)),
    more > 0 && button(`${counted(more, noun)} more`, () => setCount(count * 4), { class: "more" }),
  ];
}

export function changeView(change, open, kind = "change") {
  const lines = linesOf(change.patch);
  const count = (kind) => lines.filter((line) => line.kind === kind).length;
  const lineView = ({ kind, old, now, text }) =>
    el("div", { class: kind }, el("i", {}, old), el("i", {}, now), el("span", {}, exact(text.replace(/\r$/, ""))));
  return h(Fold, {
    key: change.path,
    class: kind,
    open,
    summary: [
      el("span.dim.verb", {}, change.old ? (change.new ? "changed" : "deleted") : "added"),
      el("span.gist.mono", {}, exact(change.path)),
      el("span.count.good", {}, `+${count("added")}`),
      el("span.count.bad", {}, `−${count("removed")}`),
    ],
    body: () =>
      h(Some, {
        items: lines,
        size: PAGE.lines,
        noun: "line",
        show: (some) => el("div.patch", {}, some.map(lineView)),
      }),
  });
}

export function Diff({ route, version }) {
  return loaded(useRead(route, {}, 0, version), ({ changes }) => {
    const show = (some) => some.map((change) => changeView(change, changes.length <= OPEN_FILES));
    return changes.length
      ? h(Some, { items: changes, size: PAGE.files, noun: "file", show })
      : el("p.dim", {}, "No stored file changed.");
  });
}
