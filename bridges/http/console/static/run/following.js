// One run, kept current. Stored events only prompt another reading, so the page never folds a journal itself.

import { get, path } from "../lib/api.js";
import { follow } from "../lib/events.js";
import { inView, pause } from "../lib/loading.js";
import { store } from "../lib/store.js";
import { useEffect, useMemo, useState } from "../lib/ui.js";

const LIVE_CHARS = 100_000;
const RECONNECT_MS = 1000;
/** No event tells of a stall. */
const LOOK_AGAIN_MS = 5000;

export const isActive = (state) => ["pending", "running", "waiting"].includes(state);

/** Offsets count code points. What was missed, or is past the limit, becomes an ellipsis. */
function extended(live = { text: "", end: 0 }, { offset, text }) {
  const before = offset === 0 ? "" : offset === live.end ? live.text : `${live.text}…`;
  const all = before + text;
  return { text: all.length > LIVE_CHARS ? `…${all.slice(-LIVE_CHARS)}` : all, end: offset + [...text].length };
}

function watch(runId, signal, show, live) {
  const route = path`/runs/${runId}`;
  let run, reading, isStale;

  async function read() {
    try {
      run = await get(route);
      show({ data: run });
    } catch (error) {
      show({ data: run, error });
      throw error;
    }
  }

  /** A long run takes long to read, and is read that much less often. */
  async function refresh() {
    isStale = true;
    if (reading) return;
    reading = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      const began = performance.now();
      const failed = await read().catch(() => true);
      isStale ||= failed;
      await pause(failed ? RECONNECT_MS : Math.max(80, 2 * (performance.now() - began)));
      await inView();
    }
    reading = false;
  }

  function hear(event) {
    if (event.type === "delta") {
      const others = [...live.get()].slice(-64);
      live.set(new Map(others).set(event.call_id, extended(live.get().get(event.call_id), event)));
    } else if (event.type !== "ready") refresh();
  }

  // A browser opens six connections to a server, so a hidden tab gives up its stream.
  (async () => {
    while (!signal.aborted) {
      const hidden = new AbortController();
      const either = AbortSignal.any([signal, hidden.signal]);
      document.addEventListener("visibilitychange", () => document.hidden && hidden.abort(), { signal: either });
      try {
        if (run) refresh();
        else await read();
        if (!document.hidden) await follow(`${route}/events`, run.cursor, either, hear);
      } catch {
        // The shell or `read` has told of it, and the next round goes on from the run's cursor.
      }
      hidden.abort();
      await pause(RECONNECT_MS);
      await inView();
    }
  })();

  const timer = setInterval(() => ["pending", "running"].includes(run?.state) && refresh(), LOOK_AGAIN_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/** `{data, error, live}`. `live` is a store of the text so far of the calls in progress. */
export function useRun(runId) {
  const [found, show] = useState({});
  const live = useMemo(() => store(new Map()), [runId]);
  useEffect(() => {
    const leaving = new AbortController();
    watch(runId, leaving.signal, show, live);
    return () => leaving.abort();
  }, [runId]);
  return { ...found, live };
}
