// The conversation of one lane, with the reply that is being written.

import { $, button, count, el, money, openSheet, reconcile, seconds, tokensIn } from "./dom.js";
import { blockNode, entryNode, requestNodes, toolCard } from "./messages.js";

export async function showRequest(lane, entryId) {
  const request = await lane.call("lane.request_for", { entry_id: entryId });
  openSheet("The request as the model saw it", ...requestNodes(request));
}

/** A reply and its line in the ledger share a commit, and so a time. */
export const timingOf = (entry, ledger) => ledger.findLast((line) => line.time === entry.time && line.purpose === "turn");

export function showTranscript(lane, view, ledger) {
  const messages = view.entries.map((entry) => entry.message).filter(Boolean);
  const results = new Map(messages.filter((each) => each.role === "tool_result").map((each) => [each.call_id, each]));
  const live = new Map(view.tools.map((card) => [card.id, card]));
  const callsOf = (message) => message?.content.filter((block) => block.type === "tool_call") ?? [];
  const called = new Set(messages.flatMap(callsOf).map((call) => call.id));

  async function showWhole(call) {
    const result = await lane.call("lane.tool_result", { call_id: call.id });
    openSheet(`Result of ${call.name}`, el("div.whole", result ? result.content.map(blockNode) : "There is none."));
  }

  function item(entry) {
    const isReply = entry.message?.role === "assistant";
    const timing = isReply && timingOf(entry, ledger);
    const version = JSON.stringify([!timing, callsOf(entry.message).map(({ id }) => [results.has(id), live.get(id)])]);
    const card = (call) => toolCard(call, results.get(call.id), live.get(call.id), showWhole);
    return [entry.id, version, () => entryNode(entry, { card, footer: isReply && footer(lane, entry, timing) })];
  }

  reconcile($("transcript"), view.entries.filter((entry) => !called.has(entry.message?.call_id)).map(item));
  const elsewhere = view.tools.filter((card) => !called.has(card.id));
  reconcile($("tasks"), elsewhere.map((card) => [card.id, JSON.stringify(card), () => toolCard(card, null, card)]));
  $("partial").replaceChildren(view.partial.length ? el("article.assistant.writing", view.partial.map(partialNode)) : "");
  $("earlier").hidden = !view.has_earlier;
}

function partialNode(block) {
  if (block.type === "tool_call") return toolCard({ name: block.name, malformed: block.text });
  return el(block.type === "thinking" ? "p.text.facts" : "p.text", block.text);
}

function footer(lane, entry, timing) {
  const { model, usage } = entry.message;
  const facts = [model, `${count(tokensIn(usage))} in, ${count(usage.output)} out`, money(usage.cost), timing && seconds(timing.duration)];
  return el("footer.facts", el("span", facts.filter(Boolean).join(" · ")), button(".quiet", "Request", () => showRequest(lane, entry.id)));
}
