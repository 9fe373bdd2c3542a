// The field in which a message is written. What was typed stays until the server has it.

import { newKey, useAction } from "../lib/loading.js";
import { store } from "../lib/store.js";
import { el } from "../lib/ui.js";
import { problem } from "./basics.js";

/** A text keeps its idempotency key, so it is stored once however often, and from whichever view, it is sent. */
const drafts = store({});

/** `send(text, key)` stores the task. `draft` names the text, which outlasts a look at another view. */
export function Composer({ draft, label, verb, send, autofocus, children }) {
  const { text = "", key } = drafts.use()[draft] ?? {};
  const { act, busy, error } = useAction();
  const write = (next) => drafts.set({ ...drafts.get(), [draft]: { text: next, key: newKey() } });
  const submit = (event) => {
    event.preventDefault();
    if (!text.trim()) return;
    act(async () => {
      await send(text, key);
      if (drafts.get()[draft].key === key) write("");
    });
  };
  const field = el("textarea", {
    "aria-label": label,
    "data-key": "/",
    placeholder: label,
    rows: 1,
    value: text,
    readOnly: busy,
    autofocus,
    onInput: (event) => write(event.target.value),
    onKeyDown: (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event),
  });
  const sender = el("button.primary", { disabled: busy || !text.trim() }, verb);
  return el("form.composer", { onSubmit: submit }, problem(error), el("div.box", {}, field, children, sender));
}
