// Reading Server-Sent Events with `fetch`, since an `EventSource` cannot send the session.

import { queryOf, request } from "./api.js";

/** The server sends something each 15 s, so a longer silence is a dead connection. */
const SILENCE_MS = 40_000;

/** Calls `hear` with each event until the stream ends. A call's text is not sent, except live. */
export async function follow(route, cursor, signal, hear) {
  const dead = new AbortController();
  const response = await request(route + queryOf({ cursor, call_chars: 0 }), {
    signal: AbortSignal.any([signal, dead.signal]),
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const timer = setTimeout(() => dead.abort(), SILENCE_MS);
    const { done, value } = await reader.read().finally(() => clearTimeout(timer));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: ")) hear(JSON.parse(line.slice(6)));
    }
  }
}
