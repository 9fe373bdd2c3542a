// Markdown as nodes. Only the lexer is borrowed: HTML stays text, and an image is a link that nothing follows.

import { el, sum, useMemo } from "../lib/ui.js";
import { lexer } from "../vendor/marked.esm.js";
import { pre } from "./basics.js";

// Past any of these, the text is shown as it is.
const MAX_CHARS = 100_000;
const MAX_LINES = 3000;
const MAX_MARKS = 2000;
const MAX_CELLS = 20_000;
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&nbsp;": "\u00a0" };

/** Its text can claim any address, so the real host follows it, unless the text is the address itself. */
function link({ href, text }, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(href) || !URL.canParse(href)) return label;
  const { host, pathname, origin } = new URL(href);
  const isPlain = host ? text === href && href.startsWith(origin) && !href.includes("@") : text === pathname;
  return [
    el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label),
    !isPlain && el("span.dim", {}, ` (${host || pathname})`),
  ];
}

function row(cells, tag) {
  return el(
    "tr",
    {},
    cells.map((cell) => el(tag, { style: { textAlign: cell.align } }, nodes(cell.tokens))),
  );
}

function node(token) {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return el("p", {}, nodes(token.tokens));
    case "heading":
      return el(`h${Math.min(token.depth + 2, 6)}`, {}, nodes(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return el(token.type, {}, nodes(token.tokens));
    case "br":
    case "hr":
      return el(token.type, {});
    case "code":
      return pre(token.text);
    case "codespan":
      return el("code", {}, token.text);
    case "list":
      return el(token.ordered ? "ol" : "ul", { start: token.ordered ? token.start : null }, nodes(token.items));
    case "list_item":
      return el("li", {}, nodes(token.tokens));
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return el(
        "table",
        {},
        el("thead", {}, row(token.header, "th")),
        el(
          "tbody",
          {},
          token.rows.map((cells) => row(cells, "td")),
        ),
      );
    case "link":
      return link(token, nodes(token.tokens));
    case "image":
      return link(token, `[image: ${token.text || token.href}]`);
    case "escape":
      return token.text;
    case "text":
      return token.tokens ? nodes(token.tokens) : token.text.replace(/&#?\w+;/g, (name) => ENTITIES[name] ?? name);
    default:
      return token.block ? pre(token.raw.trimEnd()) : token.raw;
  }
}

const nodes = (tokens) => tokens.map(node);

/**
 * The lexer's time grows with the square of a paragraph's marks, and its stack with their nesting. A table has a cell
 * for each line and column, however short the lines are.
 */
function isHeavy(text) {
  if (text.length > MAX_CHARS || text.split("\n").length > MAX_LINES || /^[ \t>*+\d.-]{200}/m.test(text)) return true;
  const paragraphs = text.split("\n\n");
  const cells = (lines) => lines.length * Math.max(...lines.map((line) => line.split("|").length));
  return (
    paragraphs.some((paragraph) => paragraph.match(/[*_~`[<]/g)?.length > MAX_MARKS) ||
    sum(paragraphs, (paragraph) => cells(paragraph.split("\n"))) > MAX_CELLS
  );
}

export function Markdown({ text, class: kind }) {
  const body = useMemo(() => {
    try {
      return isHeavy(text) ? pre(text) : nodes(lexer(text, { gfm: true, breaks: true }));
    } catch {
      return pre(text);
    }
  }, [text]);
  return el("div.markdown", { class: kind }, body);
}
