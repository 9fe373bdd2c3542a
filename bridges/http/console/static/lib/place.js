// Where the reader is. It is all in the URL's fragment, so every view can be linked to and gone back to.

import { queryOf } from "./api.js";
import { store } from "./store.js";

function read() {
  const [route, query] = location.hash.slice(1).split("?");
  return { parts: route.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const place = store(read());
addEventListener("hashchange", () => place.set(read()));

export const href = (parts, query = {}) => `#/${parts.map(encodeURIComponent).join("/")}${queryOf(query)}`;
export const runHref = (runId, ...rest) => href(["runs", runId, ...rest]);

export function go(to) {
  location.hash = to;
}

/** Changes the query, with no new entry in the history. */
export function refine(changes) {
  const { parts, query } = place.get();
  history.replaceState(null, "", href(parts, { ...query, ...changes }));
  place.set(read());
}

/** The code of a sign-in link, which is taken out of the address bar and the history. */
export function takeCode() {
  const code = location.hash.match(/^#code=(.+)/)?.[1];
  if (code) {
    history.replaceState(null, "", href(["runs"]));
    place.set(read());
  }
  return code;
}
