// Hooks that read from the API and act on it.

import { get } from "./api.js";
import { useEffect, useMemo, useRef, useState } from "./ui.js";

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Resolves once the tab is in view. A hidden one asks nothing of the server. */
export async function inView() {
  while (document.hidden) await new Promise((go) => document.addEventListener("visibilitychange", go, { once: true }));
}

/**
 * `{data, error, reload}`, read again each `everyMs` and for each new `version`. The last data stays meanwhile.
 * Asking by the clock costs the same however busy the deployment is, which following all events would not.
 */
export function useRead(route, query = {}, everyMs = 0, version = null) {
  const [found, setFound] = useState({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    let wanted = Boolean(route);
    (async () => {
      while (wanted) {
        const began = performance.now();
        const next = await get(route, query).then(
          (data) => ({ data }),
          (error) => ({ error }),
        );
        if (wanted) setFound((last) => ({ data: next.data ?? last.data, error: next.error }));
        if (!everyMs && next.error?.code !== "offline") return;
        await pause(Math.max(everyMs || 1000, Math.min(3 * (performance.now() - began), 10_000)));
        await inView();
      }
    })();
    return () => (wanted = false);
  }, [route, JSON.stringify(query), everyMs, version, round]);
  return { ...found, reload: () => setRound((last) => last + 1) };
}

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * `{act, busy, error}`. `act(work, what)` gives `work` an idempotency key. That stays the same when `what` is tried
 * again after a failure, so a request whose answer was lost starts nothing twice.
 */
export function useAction() {
  const [state, setState] = useState({});
  const attempt = useRef({});
  async function act(work, what = "") {
    if (attempt.current.busy) return;
    const key = (attempt.current.what === what && attempt.current.key) || newKey();
    attempt.current = { what, key, busy: true };
    setState({ busy: true });
    try {
      await work(key);
      attempt.current = {};
      setState({});
    } catch (error) {
      attempt.current = { what, key };
      setState({ error });
    }
  }
  return { ...state, act };
}

/** Whether `value` has stayed the same for `ms`. */
export function useSettled(value, ms) {
  const change = useMemo(() => ({}), [value]);
  const [settled, settle] = useState(null);
  useEffect(() => {
    const timer = setTimeout(() => settle(change), ms);
    return () => clearTimeout(timer);
  }, [change]);
  return settled === change;
}

/** Unix seconds, renewed each `everyMs` unless that is zero. */
export function useNow(everyMs) {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = everyMs && setInterval(() => tick(Date.now()), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
  return Date.now() / 1000;
}
