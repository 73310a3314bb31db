// A model's Markdown. The server parses it, and only the tags and attributes that are named here become elements.

import { call } from "./api.js";
import { el, set } from "./dom.js";

const TAGS = new Set("p br hr em strong s code pre blockquote ul ol li table thead tbody tr th td".split(" "));
const MAY_BE_MARKDOWN = /[*_`#>|~[<\\&]|^\s*([-+=]|\d+[.)])|^( {4}|\t)/m;
const MOST_KEPT = 2000;
// The server's limit for one call. A longer text is shown as it is.
const MOST_CHARACTERS = 100_000;

const trees = new Map();

/** Have the texts parsed, so that `markdown` can show them at once. If that fails they are shown as they are. */
export async function parseMarkdown(session, texts) {
  if (trees.size > MOST_KEPT) trees.clear();
  const missing = [...new Set(texts)].filter((text) => !trees.has(text) && text.length <= MOST_CHARACTERS && MAY_BE_MARKDOWN.test(text));
  while (missing.length) {
    const batch = [];
    for (let room = MOST_CHARACTERS; missing[0]?.length <= room; room -= batch.at(-1).length) batch.push(missing.shift());
    const parsed = await call("inspector.markdown", { session, texts: batch }).catch(() => []);
    parsed.forEach((tree, index) => trees.set(batch[index], tree));
  }
}

export function markdown(text) {
  const tree = trees.get(text);
  return tree ? el("div.markdown", tree.map(build)) : el("p.text", text);
}

function build(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...rest] = node;
  const children = rest.map(build);
  if (tag === "a") return outsideLink(attributes.href, children);
  // A reply's headings rank below the page's own.
  if (/^h[1-6]$/.test(tag)) return el(tag < "h3" ? "h4" : "h5", children);
  const element = el(TAGS.has(tag) ? tag : "span", children);
  if (tag === "ol") element.start = attributes.start ?? 1;
  element.style.textAlign = /^text-align:(left|center|right)$/.exec(attributes.style)?.[1] ?? "";
  return tag === "table" ? el("div.wide", element) : element;
}

/** The model chose the URL, so it is followed only over HTTP, and the place that it leads to is always shown. */
export function outsideLink(url, label = null) {
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) return el("span", label, label && " ", el("code", url));
  const { href, host } = new URL(url);
  const anchor = set(el("a", label ?? href), { href, target: "_blank", rel: "noreferrer" });
  const namesItself = [href, url].includes(anchor.textContent);
  return namesItself ? anchor : el("span", anchor, " ", el("bdi.facts", `(${host})`));
}
