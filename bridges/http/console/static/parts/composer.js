// The field in which a message is written. What was typed stays until the server has it.

import { useAction } from "../lib/loading.js";
import { el, useState } from "../lib/ui.js";
import { problem } from "./basics.js";

const drafts = new Map();

/** `send(text, key)` stores the task. `draft` names the text, which outlasts a look at another view. */
export function Composer({ draft, label, verb, send, autofocus, children }) {
  const [text, show] = useState(drafts.get(draft) ?? "");
  const { act, busy, error } = useAction();
  const write = (next) => {
    drafts.set(draft, next);
    show(next);
  };
  const submit = (event) => {
    event.preventDefault();
    if (!text.trim()) return;
    act(async (key) => {
      await send(text, key);
      write("");
    }, text);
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
