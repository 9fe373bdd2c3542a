// Line icons on a grid of 16.

import { el } from "../lib/ui.js";

const PATHS = {
  runs: "M2.5 4h7M5.5 8h8M2.5 12h8",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  schedules: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 1.5",
  actors: "M2.5 3h11v4h-11zM2.5 9h11v4h-11zM5 5h.01M5 11h.01",
  usage: "M3 13V9M8 13V3M13 13V6",
  plus: "M8 3v10M3 8h10",
  fork: "M4.5 2.5v11M11.5 2.5v2c0 3.5-7 2.5-7 6",
  next: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  check: "M3 8.5l3.5 3.5L13 4.5",
  theme: "M13.5 9.5A6 6 0 016.5 2.5a6 6 0 107 7z",
  keys: "M1.5 4h13v8h-13zM5 9.5h6M4.5 6.5h.01M8 6.5h.01M11.5 6.5h.01",
  leave: "M6.5 3h-4v10h4M6.5 8h7M11 5.5L13.5 8 11 10.5",
};

export const icon = (name) =>
  el("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, el("path", { d: PATHS[name] }));

export const mark = () => el("img.mark", { src: new URL("../mark.svg", import.meta.url), alt: "" });
