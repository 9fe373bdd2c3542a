// Calls to the HTTP API, and whether it is reached and lets us in.

import { store } from "./store.js";

const SESSION = "headrace.session";
const GIVE_UP_MS = 60_000;
/** A read that has had no answer for this long leaves the page stale, and the reader is told. */
const SILENT_MS = 10_000;

export const online = store(true);
export const signedIn = store(true);

// Not a cookie, which a browser would also send to every other port of this host.
const credential = () => sessionStorage.getItem(SESSION) ?? localStorage.getItem(SESSION);

class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** A tag for paths, whose values cannot add segments to them. */
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(route, { body, key, signal, bearer = credential() } = {}) {
  const headers = {
    ...(bearer && { Authorization: `Bearer ${bearer}` }),
    ...(body && { "Content-Type": "application/json" }),
    ...(key && { "Idempotency-Key": key }),
  };
  const options = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal };
  const response = await fetch(`headrace/v1${route}`, options).catch(() => null);
  const problem = response?.ok ? null : await response?.json().catch(() => null);
  if (signal?.aborted && signal.reason.name !== "TimeoutError") throw signal.reason;
  online.set(Boolean(response?.ok || problem?.code));
  if (response?.ok) return response;
  if (problem?.code === "unauthorized" && bearer === credential() && route !== "/sessions") signedIn.set(false);
  throw new ApiError(problem?.code ?? "offline", problem?.message ?? "The server cannot be reached. Try again.");
}

/** An integer past 2^53, such as an id among a call's arguments, is kept as written and not rounded. */
export function decoded(json) {
  const kept = (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  return JSON.parse(json, JSON.rawJSON && /[:,[]\s*-?\d{16}/.test(json) ? kept : undefined);
}

export async function get(route, query = {}) {
  const timer = setTimeout(() => online.set(false), SILENT_MS);
  const asked = request(route + queryOf(query), { signal: AbortSignal.timeout(GIVE_UP_MS) });
  return decoded(await (await asked.finally(() => clearTimeout(timer))).text());
}

export async function post(route, body = {}, key = undefined) {
  return (await request(route, { body, key, signal: AbortSignal.timeout(GIVE_UP_MS) })).json();
}

export async function signIn({ code, token }) {
  try {
    const { session } = await (await request("/sessions", { body: { code }, bearer: token ?? null })).json();
    sessionStorage.removeItem(SESSION);
    localStorage.setItem(SESSION, session);
  } catch (error) {
    if (error.code !== "refused" || !token) throw error;
    // The agent has its own authenticator, and this is what that takes.
    await request("/info", { bearer: token });
    sessionStorage.setItem(SESSION, token);
  }
  signedIn.set(true);
}

export function signOut() {
  for (const storage of [localStorage, sessionStorage]) storage.removeItem(SESSION);
  signedIn.set(false);
}
