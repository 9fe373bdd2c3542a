// What is shown without a session.

import { signIn } from "../lib/api.js";
import { useAction } from "../lib/loading.js";
import { el } from "../lib/ui.js";
import { problem, useTitle } from "../parts/basics.js";
import { mark } from "../parts/icons.js";

export function SignIn({ refused }) {
  const { act, busy, error } = useAction();
  useTitle("Sign in");
  const submit = (event) => {
    event.preventDefault();
    act(() => signIn({ token: event.target.elements.token.value.trim() }));
  };
  return el(
    "main.sign-in.card",
    {},
    mark(),
    el("h1", {}, "Sign in to Headrace"),
    problem(error ?? refused),
    el("p", {}, "Run this where the server is, and open the link that it prints."),
    el("pre", {}, "headrace console"),
    el(
      "form",
      { onSubmit: submit },
      el("label.dim", { for: "token" }, "Or paste a bearer token"),
      el("input", { id: "token", type: "password", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*" }),
      el("button.primary", { disabled: busy }, "Sign in"),
    ),
  );
}
