// The keyboard's shortcuts. All else is reached with Tab.

import { go, href } from "./place.js";

export const SHORTCUTS = [
  ["g r, g i, g s, g a, g u", "Go to runs, inbox, schedules, actors or usage"],
  ["n", "Start a run"],
  ["/", "Search, or write to the run"],
  ["j, k", "Next and previous row"],
  ["Enter", "Open the row, or send. With Shift, a new line"],
  ["1, 2, 3", "A run's conversation, timeline or files"],
  ["Esc", "Leave a field, or close a panel"],
  ["?", "This list"],
];

function move(by) {
  const rows = [...document.querySelectorAll("main [data-row]")].filter((row) => row.checkVisibility());
  const from = rows.findLastIndex((row) => row.contains(document.activeElement));
  rows[from < 0 ? 0 : from + by]?.focus();
}

/** An element with `data-key` is pressed, or focused if it is a field, by that key. */
export function listen(pages) {
  let last;
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (target.matches("input, textarea, select")) return key === "Escape" && target.blur();
    const page = last === "g" && pages.find((name) => name[0] === key);
    const keyed = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
    last = key;
    if (page) go(href([page]));
    else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
    else if (keyed?.matches("input, textarea")) keyed.focus();
    else if (keyed) keyed.click();
    else return;
    event.preventDefault();
  });
}
