// What one step changed in the run's files.

import { path } from "../lib/api.js";
import { useRead } from "../lib/loading.js";
import { el, h, useEffect, useRef, useState } from "../lib/ui.js";
import { Fold } from "../parts/basics.js";
import { Diff, changeView } from "../parts/diff.js";

const LISTED_FILES = 8;

const routeOf = (runId, { step }) => path`/runs/${runId}/steps/${step}/diff`;

export const stepDiff = (runId, step) => h(Diff, { route: routeOf(runId, step) });

/** A line for each file, read as it comes into view. Each reading costs the whole journal, so a long run waits for a click. */
export function StepChanges({ runId, step, isLong }) {
  const box = useRef();
  const [isSeen, setSeen] = useState(false);
  const changes = useRead(isSeen && !isLong && routeOf(runId, step)).data?.changes;
  useEffect(() => {
    const watcher = new IntersectionObserver((found) => found.some((each) => each.isIntersecting) && setSeen(true), {
      root: box.current?.closest(".tail"),
      rootMargin: "50% 0px",
    });
    if (box.current) watcher.observe(box.current);
    return () => watcher.disconnect();
  }, []);
  if (changes?.length <= LISTED_FILES) return changes.map((change) => changeView(change, false, "call file"));
  const fold = h(Fold, { summary: [el("b", {}, "Changed files")], body: () => stepDiff(runId, step) });
  return el("div.call", { ref: box }, fold);
}
