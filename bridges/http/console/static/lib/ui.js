// Building nodes. Nothing here parses HTML, so a string is only ever text.

import { h } from "preact";

export { Fragment, h, render } from "preact";
export * from "../vendor/hooks.mjs";

/** `el("a.quiet", {href}, "text")`. Classes follow the tag, and `props.class` adds to them. */
export function el(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  return h(tag, { ...props, class: [...classes, props.class].filter(Boolean).join(" ") || undefined }, ...children);
}

export const percent = (share) => `${(share * 100).toFixed(3)}%`;
export const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
