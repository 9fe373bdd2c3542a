// Text from models and tools, shown so that what is read is what is there.

import { whole } from "./format.js";
import { el } from "./ui.js";

const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;
/** Also the fourth mark on a letter, since a pile of them is drawn over other lines. An emoji keeps its selector. */
const UNSEEN = /(?![\t\n ]|(?<=\p{Extended_Pictographic})\ufe0f)[\p{C}\p{Z}\p{DI}\u2800]|(?<=\p{M}{3})\p{M}/gu;
const LONG_BLANK = /[ \t]{33,}/g;
const EMPTY_LINES = /(?:\n[ \t]*){4,}\n/g;
const RIGHT_TO_LEFT = /([\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]+)/u;
const MAX_ISOLATED_WORDS = 10_000;

/** Characters that hide or reorder text are spelled out. */
export const exact = (text) => text.replace(UNSEEN, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

/** For what a person is to decide on: no blank pushes the rest out of sight. */
export const legible = (text) =>
  exact(text)
    .replace(LONG_BLANK, (blank) => ` [${whole(blank.length)} blanks] `)
    .replace(EMPTY_LINES, (lines) => `\n[${whole(lines.split("\n").length - 2)} empty lines]\n`);

/** Two words in a row of a right-to-left script would swap places, and a command's source with its target. */
export function inOrder(text) {
  const parts = text.split(RIGHT_TO_LEFT);
  if (parts.length > 2 * MAX_ISOLATED_WORDS) return el("bdo", { dir: "ltr" }, text);
  return parts.map((part, index) => (index % 2 ? el("bdi", {}, part) : part));
}

/** A command's output, without its colours and with only the last state of a line that it redrew. */
export function terminal(text) {
  const lines = text.replace(COLOURS, "").split("\n");
  return exact(lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n"));
}
