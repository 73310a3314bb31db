// Arguments, other JSON and diffs as elements.

import { el } from "./dom.js";
import { count, pretty, visible } from "./format.js";

const DIFF_LINES = 3000;

const isNested = (value) => value !== null && typeof value === "object" && !JSON.isRawJSON?.(value);

function hasLines(value) {
  if (isNested(value)) return Object.values(value).some(hasLines);
  return typeof value === "string" && value.includes("\n");
}

/** An object's members, one a row. Text with several lines is shown as lines, however deep it lies. */
export function valueNode(value) {
  if (!isNested(value) || !Object.keys(value).length) return el("pre", visible(pretty(value)));
  const rows = Object.entries(value).map(([name, member]) => [el("dt", visible(name)), el("dd", memberNode(member))]);
  return el("dl.values", rows);
}

function memberNode(value) {
  if (hasLines(value)) return isNested(value) ? valueNode(value) : el("pre.lines", visible(value));
  // The quotes tell "42" from 42.
  if (typeof value === "string") return el("pre", `"${visible(value)}"`);
  const line = JSON.stringify(value);
  return el("pre", visible(line.length > 60 ? pretty(value) : line));
}

/** Arguments in a line, for a card that is closed. */
export function argumentLine(args) {
  const shown = (value) => (typeof value === "string" ? value.slice(0, 200) : JSON.stringify(value));
  const parts = Object.entries(args ?? {}).map(([name, value]) => `${name}: ${shown(value)}`);
  return visible(parts.join(", ").slice(0, 200).replace(/\s+/g, " "));
}

export function diffNode(path, text) {
  const all = text.replace(/\n$/, "").split(/\r?\n/);
  // The two lines that name the file come before the first hunk.
  const lines = all.slice(Math.max(0, all.findIndex((line) => line.startsWith("@@"))));
  const kinds = { "+": "ins", "-": "del", "@": "span.hunk" };
  const rows = lines.slice(0, DIFF_LINES).map((line) => el(kinds[line[0]] ?? "span", visible(line)));
  const rest = lines.length > DIFF_LINES && el("span.hunk", `${count(lines.length - DIFF_LINES)} more lines are not shown.`);
  return el("figure.diff", el("figcaption", visible(path)), el("pre", text ? [rows, rest] : el("span", "No change.")));
}
