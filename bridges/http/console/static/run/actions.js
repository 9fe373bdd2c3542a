// Buttons that act on a run.

import { path, post } from "../lib/api.js";
import { useAction } from "../lib/loading.js";
import { go, runHref } from "../lib/place.js";
import { h, useState } from "../lib/ui.js";
import { Dialog, button, problem } from "../parts/basics.js";
import { icon } from "../parts/icons.js";

/** It posts `body` to one of the run's routes, and gives the answer to `done`. A refusal opens a dialog. */
export function Action({ runId, verb, body, done, children, ...props }) {
  const { act, busy, error } = useAction();
  const [seen, setSeen] = useState(null);
  const press = () => act((key) => post(path`/runs/${runId}/${verb}`, body, key).then(done), JSON.stringify(body));
  return [
    button(children, press, { disabled: busy, ...props }),
    error && error !== seen && h(Dialog, { title: `Could not ${verb}`, close: () => setSeen(error) }, problem(error)),
  ];
}

export function forkButton(runId, step, props) {
  const done = ({ run_id }) => go(runHref(run_id));
  const label = step == null ? "Fork" : `Fork after step ${step}`;
  return h(
    Action,
    { runId, verb: "fork", body: { step }, done, "aria-label": label, title: label, ...props },
    icon("fork"),
    "Fork",
  );
}
