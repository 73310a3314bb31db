// Writing to a lane, and stopping it.
//
// Each lane has a draft of its own, which outlives a reload. A message stays in the draft until the server has
// confirmed it, together with its `request_id`. So if an answer is lost, sending the same text again repeats that
// request, and the server takes it only once.

import { randomId } from "./api.js";
import { $, report } from "./dom.js";
import { asAction } from "./steady.js";

const box = $("text");
let lane = null;
let operation = null;
let onTheirWay = [];

const keyOf = ({ session, name }) => `lanework-draft ${JSON.stringify([location.pathname, session, name])}`;
const drafts = new Map();

function draftOf(target) {
  const key = keyOf(target);
  if (!drafts.has(key)) drafts.set(key, JSON.parse(sessionStorage.getItem(key)) ?? { text: "", unconfirmed: null });
  return drafts.get(key);
}

function save(target, changes) {
  const draft = Object.assign(draftOf(target), changes);
  if (lane && keyOf(lane) === keyOf(target) && box.value !== draft.text) box.value = draft.text;
  try {
    sessionStorage.setItem(keyOf(target), JSON.stringify(draft));
  } catch {
    // A draft that is too large for the browser's storage lasts until the page is left.
    sessionStorage.removeItem(keyOf(target));
  }
}

/** Give the composer to a lane, or take it away with null. */
export function composeFor(target) {
  lane = target;
  $("composer").hidden = !target || target.readOnly;
  box.value = target ? draftOf(target).text : "";
  showComposer({ status: "idle", tools: [] });
}

export function showComposer(view) {
  const busy = view.status !== "idle";
  const label = busy ? "Steer" : "Send";
  if ($("send").textContent !== label) $("send").textContent = label;
  box.placeholder = busy ? "Steer this run…" : "Send a message…";
  $("follow-up").hidden = !busy;
  $("abort").hidden = !busy && !view.tools.length;
  operation = view.operation_id;
}

/** Send what the box holds besides the messages that are still on their way. They go one at a time, in order. */
function send(whenBusy) {
  const target = lane;
  let content = draftOf(target).text;
  for (const earlier of onTheirWay) {
    if (earlier.target === target) content = without(earlier.content, content);
  }
  if (!content.trim()) return;
  $("problem").hidden = true;
  onTheirWay.push({ target, content, whenBusy });
  if (onTheirWay.length === 1) sendAll().catch(report);
}

const without = (start, text) => (text.startsWith(start) ? text.slice(start.length) : text);

async function sendAll() {
  try {
    for (const message of onTheirWay) {
      await sendOne(message);
      message.target = null;
    }
  } finally {
    onTheirWay = [];
  }
}

async function sendOne({ target, content, whenBusy }) {
  const draft = draftOf(target);
  if (draft.unconfirmed?.content !== content) save(target, { unconfirmed: { content, id: randomId() } });
  try {
    await target.write("lane.submit", { content, when_busy: whenBusy, request_id: draft.unconfirmed.id, create: false });
  } catch (error) {
    if (error.type === "no_answer") error.message += " Send the message again as it is: it will not be taken twice.";
    throw error;
  }
  // What was typed meanwhile stays.
  save(target, { text: without(content, draft.text), unconfirmed: null });
  target.onSent();
}

box.oninput = () => save(lane, { text: box.value });
box.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send("steer");
};
$("composer").onsubmit = (event) => {
  event.preventDefault();
  send("steer");
};
$("follow-up").onclick = () => send("follow_up");
// Naming the operation keeps a late click, or a repeat, from stopping the next one.
asAction($("abort"), () => (operation ? lane.write : lane.call)("lane.abort", { operation_id: operation, reason: "inspector" }));
