// A call's arguments, for people.

import { decoded } from "../lib/api.js";
import { exact, inOrder, legible } from "../lib/foreign.js";
import { el } from "../lib/ui.js";
import { pre } from "./basics.js";

export const GIST_CHARS = 200;

function parsed(json) {
  try {
    const value = decoded(json);
    return value?.constructor === Object ? value : null;
  } catch {
    return null;
  }
}

/** The first text among them, which is the command or the path. It is also found in JSON that was cut. */
export function gist(json) {
  const first = json.match(/:\s*"((?:[^"\\]|\\[^u]|\\u\w{4}){0,200})/)?.[1];
  const text = parsed(`{"text": "${first ?? '"'}"}`)?.text ?? (json === "{}" ? "" : json.slice(0, GIST_CHARS));
  return exact(text.replace(/\s+/g, " "));
}

/** Nothing is cut, since a person may be about to approve it. */
export function argumentList(values) {
  const each = ([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
    return el("div", {}, el("dt", {}, legible(name)), el("dd", {}, el("pre", {}, inOrder(legible(text)))));
  };
  return el("dl.arguments", {}, Object.entries(values).map(each));
}

export function argumentsOf(json) {
  const values = parsed(json);
  return values ? argumentList(values) : json && pre(exact(json));
}
