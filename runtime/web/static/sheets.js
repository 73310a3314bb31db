// What opens over the page: a past request, and a call's whole result.

import { button, el, openSheet } from "./dom.js";
import { count, pretty } from "./format.js";
import { blockNode, messageNode, saveFile } from "./messages.js";

const MESSAGES_AT_ONCE = 200;

export function showRequest(lane, entry) {
  return openSheet("The request as the model saw it", async () => {
    const request = await lane.call("inspector.request", { entry_id: entry.id });
    return [
      el("p.facts", "As it was before any hook changed it."),
      entry.setup ? setupNodes(request) : el("p.notice", "The system prompt and the tools of this reply were not recorded. It came from an import or from the host."),
      el("h3", `Messages (${count(request.messages.length)})`),
      lastMessages(request.messages),
    ];
  });
}

function setupNodes({ system_prompt: prompt, tools }) {
  const card = (tool) => el("div.card", el("details.tool", el("summary", el("strong", tool.name), el("code", tool.description)), el("div", el("pre", pretty(tool)))));
  return [el("h3", "System prompt"), el("pre", prompt || "(none)"), el("h3", `Tools (${tools.length})`), ...tools.map(card)];
}

/** The model saw the Markdown's own characters, so those are shown here. */
function lastMessages(messages) {
  const earlier = messages.slice(0, -MESSAGES_AT_ONCE);
  const more = button(".more", `Show more of the ${count(earlier.length)} earlier messages`, () => more.replaceWith(lastMessages(earlier)));
  const nodes = messages.slice(-MESSAGES_AT_ONCE).map((message) => messageNode(message, { text: (text) => el("p.text", text) }));
  return el("div", earlier.length > 0 && more, nodes);
}

export function showResult(lane, call, entry) {
  return openSheet("The whole result", async () => {
    // A call's id is looked up on the lane's own branch, which an entry on another is not on.
    const result = entry ? (await lane.entry(entry.id)).message : await lane.call("lane.tool_result", { call_id: call.id });
    if (!result) return el("p.empty", "There is none.");
    return el("div.whole", result.content.map((block) => blockNode(block, () => saveFile(block))));
  });
}
