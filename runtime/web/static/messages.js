// Entries, messages and tool cards as elements.

import { badge, button, el, fill, set } from "./dom.js";
import { count, plural } from "./format.js";
import { markdown, outsideLink } from "./markdown.js";
import { argumentLine, diffNode, valueNode } from "./values.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const ENDINGS = { aborted: "Stopped before the end.", length: "Cut at the output limit.", error: "Failed." };
const DOCUMENT = "lanework.document/";
const SOURCES = { schedule: "From a schedule", task: "From a background task", undo: "From an undo", correction: "A correction from the runtime" };

/** Whether this kind of custom entry, or this document, is the engine's own and says nothing to a reader. */
export function isEngines(kind = "") {
  return kind.replace(DOCUMENT, "").startsWith("lanework.");
}

/** Whether a custom entry of this kind only notes a setting of an imported session, or something of the engine's. */
export const isBookkeeping = (kind) => kind.startsWith("lanework.") || /^pi:(\w+_change|session_info|label)$/.test(kind);

/** The texts of an entry that are shown as Markdown. */
export function markdownIn(entry) {
  if (entry.summary) return [entry.summary];
  if (entry.message?.role !== "assistant") return [];
  return entry.message.content.filter((block) => block.type === "text").map((block) => block.text);
}

/** `download` fetches a file's bytes, which the page does not have until someone asks for them. */
export function blockNode(block, download) {
  switch (block.type) {
    case "image":
      if (!IMAGE_TYPES.includes(block.media_type)) return el("p.facts", `An image of type ${block.media_type}`);
      return set(el("img"), { src: `data:${block.media_type};base64,${block.data}`, alt: "Attached image" });
    case "file":
      return el("p.file", el("strong", block.name || "A file"), el("span.facts", block.media_type), download && button(".quiet", "Download", download));
    case "provider_tool_call":
      return toolCard(block).show({ content: block.result ? [{ type: "text", text: block.result }] : [] }, { status: "provider" });
    case "thinking":
      return el("details.thinking", el("summary", "Thinking"), el("p.text", block.text));
    case "tool_call":
      return toolCard(block);
    default:
      return el("p.text", block.text);
  }
}

/** The type is never the sender's, so that the browser saves the file and does not open it as a page. */
export function saveFile({ name, data }) {
  const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  set(el("a"), { href, download: name || "file" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function sourcesNode(message) {
  const cited = message.content.flatMap((block) => block.citations ?? []);
  const sources = new Map(cited.map((each) => [JSON.stringify([each.url, each.title]), each]));
  const row = ({ url, title, quote }) => el("li", title && [el("bdi", title), " "], outsideLink(url), quote && el("q", quote));
  return sources.size > 0 && el("div.sources", el("h3", "Sources"), el("ol", [...sources.values()].map(row)));
}

function stateOf({ is_error: isError, details }) {
  if (details?.outcome === "unknown") return "unknown";
  return isError ? "error" : "done";
}

/**
 * A call's card. `card.show(result, live)` brings it up to date in place, so it stays open and keeps the focus.
 * `live` is the lane's view of a call that has not ended, and `showWhole` opens an uncut result.
 */
export function toolCard(call, showWhole) {
  const title = el("strong", call.name);
  const status = el("span.status");
  const progress = set(el("div.output"), { hidden: true });
  const ending = el("div");
  const output = el("div");
  const line = call.malformed?.slice(0, 200) ?? argumentLine(call.args);
  const args = call.malformed == null ? valueNode(call.args) : el("pre", call.malformed);
  const card = el("div.card", el("details.tool", el("summary", title, el("code", line), status), el("div", args, ending)), progress, output);
  let shownLive = null;
  let shownResult = null;

  function showResult({ content, details }) {
    const isDiff = typeof details?.diff === "string" && typeof details.path === "string";
    fill(ending, details != null && !isDiff && valueNode(details), showWhole && button(".quiet", "Whole result", () => showWhole(call)));
    fill(output, content.length > 0 && el("div.output", content.map((block) => blockNode(block))), isDiff && diffNode(details.path, details.diff));
  }

  card.show = (result, live) => {
    if (result && !shownResult) showResult((shownResult = result));
    const state = live?.status ?? (result && stateOf(result));
    const version = JSON.stringify([state, live?.label, live?.progress]);
    if (version === shownLive) return card;
    shownLive = version;
    // An undo has the name and the arguments of the call that it takes back.
    if (live?.label) title.textContent = live.undoes ? `Undo of ${live.label}` : live.label;
    fill(status, state && badge(state));
    const wasAtEnd = progress.scrollHeight - progress.scrollTop - progress.clientHeight < 8;
    progress.hidden = live?.progress == null;
    fill(progress, !progress.hidden && (typeof live.progress === "string" ? el("pre", live.progress) : valueNode(live.progress)));
    if (wasAtEnd) progress.scrollTop = progress.scrollHeight;
    return card;
  };
  return card;
}

/**
 * `card` makes a call's card, `download` saves the file at an index of the content, and `text` shows a reply's text.
 * `source` is set on a user's message that no person wrote.
 */
export function messageNode(message, { card = toolCard, download, footer, source, text = markdown } = {}) {
  if (message.role === "tool_result") {
    return el("article.assistant", card({ id: message.call_id, name: `Result of ${message.name}`, malformed: "" }).show(message));
  }
  const blocks = message.content.map((block, index) => {
    if (block.type === "tool_call") return card(block);
    if (block.type === "text" && message.role === "assistant") return text(block.text);
    return blockNode(block, download && (() => download(index)));
  });
  if (source) return el("article.automatic", el("h3", SOURCES[source] ?? source), blocks, footer);
  if (message.role === "user") return el("article.user", blocks, footer);
  const ending = ENDINGS[message.stop];
  return el("article.assistant", blocks, sourcesNode(message), ending && el("p.warning", ending, " ", message.error), footer);
}

export function markerNode(entry) {
  const body = entry.type === "custom" ? valueNode(entry.data) : markdown(entry.summary);
  const marker = el("details.marker", el("summary", markerTitle(entry)), body);
  marker.dataset.entry = entry.id;
  return marker;
}

/** Custom entries that follow each other take one line. */
export function markersNode(entries) {
  if (entries.length === 1) return markerNode(entries[0]);
  const noun = entries.every((entry) => isBookkeeping(entry.kind)) ? "change" : "note";
  return el("details.marker", el("summary", plural(entries.length, noun)), entries.map(markerNode));
}

function markerTitle(entry) {
  if (entry.type === "compaction") return `Compacted ${count(entry.tokens_before)} tokens (${entry.reason})`;
  if (entry.type === "branch_summary") return "Summary of the branch left";
  if (entry.kind.startsWith(DOCUMENT)) return `The document ${entry.kind.slice(DOCUMENT.length)} changed`;
  return `${isBookkeeping(entry.kind) ? "Setting" : "Custom entry"}: ${entry.kind}`;
}
