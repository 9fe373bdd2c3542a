// A run as spans of time, and the axis on which they are drawn.

const KINDS = { model: "model", summary: "model", tool: "tool", child: "child" };
const SQUEEZE_FROM_SECS = 1;
const SQUEEZED_SHARE = 0.12;

export const stepCalls = (step) => [step.model, ...step.calls];
export const secsOf = (call, now) => (call.started_at == null ? null : (call.ended_at ?? now) - call.started_at);

/** `{id, kind, start, end, step, call}`, or with `asked` in place of `call`, in the order of their starts. */
export function spansOf(turn, now) {
  const ofCall = (call, step) => ({
    id: call.call_id,
    kind: KINDS[call.kind] ?? "other",
    start: call.started_at,
    end: call.ended_at ?? now,
    step,
    call,
  });
  const ofRequest = (asked) => ({
    id: asked.request.request_id,
    kind: "person",
    start: asked.opened_at,
    end: asked.closed_at ?? now,
    asked,
  });
  return [
    ...turn.steps.flatMap((step) => stepCalls(step).map((call) => ofCall(call, step))),
    ...turn.calls.map((call) => ofCall(call)),
    ...turn.requests.map(ofRequest),
  ]
    .filter(({ start }) => start != null)
    .sort((a, b) => a.start - b.start);
}

/** Spans in the order of their starts, with those that overlap joined. */
function joined(spans) {
  const stretches = [];
  for (const { start, end } of spans) {
    const last = stretches.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, end);
    else stretches.push({ start, end });
  }
  return stretches;
}

/** For how long something of each kind went on. Calls that ran side by side count once. */
export function secsByKind(spans) {
  const secs = (some) => joined(some).reduce((total, { start, end }) => total + end - start, 0);
  return Object.fromEntries([...Map.groupBy(spans, (span) => span.kind)].map(([kind, some]) => [kind, secs(some)]));
}

/**
 * `place(at)` is from 0 to 1. An hour's wait for a person would flatten all else, so long `gaps` in the work are drawn
 * shorter.
 */
export function axisOf(spans) {
  const start = spans[0].start;
  const end = spans.reduce((latest, span) => Math.max(latest, span.end), start + 0.001);
  const work = joined(spans.filter((span) => span.kind !== "person"));
  const worked = work.reduce((total, each) => total + each.end - each.start, 0.001);
  const edges = [{ end: start }, ...work, { start: end }];
  const gaps = edges
    .slice(1)
    .map((next, index) => ({ start: edges[index].end, end: next.start }))
    .filter((gap) => gap.end - gap.start > Math.max(SQUEEZE_FROM_SECS, worked * SQUEEZED_SHARE));
  const drawn = worked * Math.min(SQUEEZED_SHARE, 0.5 / gaps.length);
  const saved = (at, gap) => Math.max(0, Math.min(at, gap.end) - gap.start) * (1 - drawn / (gap.end - gap.start));
  const length = (at) => gaps.reduce((total, gap) => total - saved(at, gap), at - start);
  const whole = length(end);
  return { start, end, gaps, place: (at) => length(at) / whole };
}
