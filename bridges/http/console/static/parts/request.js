// A question or an approval, answered in place.

import { path, post } from "../lib/api.js";
import { legible } from "../lib/foreign.js";
import { relative } from "../lib/format.js";
import { useAction, useSettled } from "../lib/loading.js";
import { el, useState } from "../lib/ui.js";
import { argumentList } from "./arguments.js";
import { button, problem } from "./basics.js";

const NAME = "headrace.name";
const SETTLE_MS = 700;

/** A gate's prompt quotes the arguments for readers who have only text, and here they are listed whole. */
export function asking({ prompt, tool, arguments: values }) {
  const quoted = [
    `Run ${tool} with ${JSON.stringify(values)}?`,
    /^Run \S+ with .*?\.\.\. \([\d,]+ more characters in `arguments`\)\?/,
  ];
  const text = values ? quoted.reduce((rest, form) => rest.replace(form, () => `Run ${tool}?`), prompt) : prompt;
  return [el("p.prompt", {}, legible(text)), values && argumentList(values)];
}

/**
 * `me` is the caller as an authenticator named them. Without one, whoever has the token says who they are. `position`
 * changes when other requests move this one. It then takes no click for a moment, since that was aimed at another.
 */
export function RequestCard({ runId, request, position, me, answered, children }) {
  const [text, setText] = useState("");
  const [name, setName] = useState(localStorage.getItem(NAME) ?? "");
  const [done, setDone] = useState(false);
  const { act, busy, error } = useAction();
  const isApproval = request.kind === "approval";
  const needsName = !me && request.approvers.length + request.barred.length > 0;
  const isSettled = useSettled(position, SETTLE_MS);
  const disabled = busy || done;
  const guarded = { disabled, "aria-disabled": disabled || !isSettled };

  const answer = (given) =>
    act(async () => {
      const principal = (needsName && name.trim()) || undefined;
      if (principal) localStorage.setItem(NAME, principal);
      await post(path`/runs/${runId}/answers`, { request_id: request.request_id, principal, ...given });
      setDone(true);
      answered?.();
    });
  // A key, whose `detail` is zero, goes to the focus, and that moves with the card.
  const aimed = (given) => (event) => (isSettled || !event.detail) && answer(given);
  const decide = (approved) => aimed({ approved, text: text.trim() || undefined });
  const submit = (event) => {
    event.preventDefault();
    if (!isApproval && text.trim()) answer({ text });
  };
  const field = (label, value, set, kind) =>
    el("input", {
      class: kind,
      "aria-label": label,
      placeholder: label,
      value,
      onInput: (event) => set(event.target.value),
    });
  const terms = [
    request.approvers.length > 0 && `For ${request.approvers.join(", ")}`,
    request.expires_at && `Expires ${relative(request.expires_at)}`,
  ];

  return el(
    "section.request",
    { "data-row": true, tabIndex: -1, "aria-label": request.kind },
    el(
      "header",
      {},
      el("strong", {}, isApproval ? "Approval" : "Question"),
      el("span.dim", {}, terms.filter(Boolean).join(" · ")),
    ),
    children,
    asking(request),
    el(
      "div.options",
      {},
      request.options.map((option) => button(legible(option), aimed({ text: option }), guarded)),
    ),
    el(
      "form",
      { onSubmit: submit },
      field(isApproval ? "Note for the agent (optional)" : "Your answer", text, setText),
      needsName && field("Your name", name, setName, "name"),
      isApproval && button("Deny", decide(false), guarded),
      isApproval && button("Approve", decide(true), { class: "primary", ...guarded }),
      !isApproval && el("button.primary", { disabled: disabled || !text.trim() }, "Answer"),
    ),
    problem(error),
  );
}
