// What a person can do to a lane: decide, answer, send, steer, abort and tend the queue.

import { $, badge, button, el, pretty, reconcile, reporting } from "./dom.js";

const BY = "inspector";

export function showControls(lane, view) {
  reconcile($("pending"), view.pending.map((each) => [each.id, 0, () => pendingNode(lane, each)]));
  reconcile($("outcome"), [["outcome", JSON.stringify([view.status, view.run, view.lock]), () => outcome(lane, view)]]);
  reconcile($("queue"), queueItems(lane, view));

  const busy = view.status !== "idle";
  $("composer").hidden = lane.readOnly;
  $("send").textContent = busy ? "Steer" : "Send";
  $("text").placeholder = busy ? "Steer this run…" : "Send a message…";
  $("follow-up").hidden = !busy;
  $("abort").hidden = !busy && !view.tools.length;
  // Naming the run keeps a late click from stopping the next one.
  const running = ["running", "waiting"].includes(view.run?.status) ? view.run.id : null;
  $("abort").onclick = reporting(() => lane.call("lane.abort", { operation_id: running, reason: BY }));
  $("follow-up").onclick = reporting(() => send(lane, "follow_up"));
  $("composer").onsubmit = reporting((event) => (event.preventDefault(), send(lane, "steer")));
}

async function send(lane, whenBusy) {
  const content = $("text").value;
  if (!content.trim()) return;
  $("text").value = "";
  try {
    await lane.call("lane.submit", { content, when_busy: whenBusy });
  } catch (error) {
    $("text").value = content + $("text").value;
    throw error;
  }
}

function outcome(lane, { status, run, lock }) {
  const offer = (label, method) => !lane.readOnly && button("", label, () => lane.call(method));
  if (lock) return el("div.notice", el("span", `This lane is locked: ${lock}`), offer("Unlock", "lane.unlock"));
  if (status === "interrupted") {
    return el("div.notice", el("span", "No process is driving this run."), offer("Resume", "lane.resume"));
  }
  if (status === "idle" && run?.status === "failed") {
    return el("div.notice.failed", el("span", `Failed (${run.reason}): ${run.error}`), offer("Try again", "lane.continue_run"));
  }
  if (status === "idle" && run?.status === "aborted") {
    return el("div.notice", el("span", `Aborted (${run.reason}).`), offer("Continue", "lane.continue_run"));
  }
  return el("div");
}

function pendingNode(lane, pending) {
  const titles = { approval: "needs approval", question: "has a question", signal: "waits for a signal", timer: "sleeps", agent: "waits for an agent" };
  const controls = { approval: approvalControls, question: answerControls }[pending.kind];
  return el(
    "section.pending",
    el("h3", el("code", pending.tool), ` ${titles[pending.kind] ?? "waits"}`),
    pending.text && el("p.text", pending.text),
    pending.kind === "approval" && el("pre", visible(pretty(pending.args))),
    pending.deadline && el("p.facts", `Until ${new Date(pending.deadline * 1000).toLocaleString()}`),
    !lane.readOnly && controls?.(lane, pending),
  );
}

/** What is approved must read as it will run, so invisible and direction-changing characters are spelt out. */
const visible = (text) => text.replace(/\p{Cf}/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

function field(label) {
  const input = Object.assign(el("input"), { placeholder: label });
  input.setAttribute("aria-label", label);
  return input;
}

function approvalControls(lane, { id }) {
  const reason = field("Reason, if you deny");
  return el(
    "div.actions",
    button(".primary", "Approve", () => lane.call("lane.approve", { id, by: BY })),
    button("", "Always allow", () => lane.call("lane.approve", { id, by: BY, always: true })),
    button(".danger", "Deny", () => lane.call("lane.deny", { id, by: BY, reason: reason.value || null })),
    reason,
  );
}

function answerControls(lane, { id, options, multiple, free_text: freeText }) {
  const boxes = options.map((value) => Object.assign(el("input"), { type: multiple ? "checkbox" : "radio", name: id, value }));
  const own = field("Your answer");
  const form = el(
    "form",
    boxes.map((box) => el("label", box, box.value)),
    el("div.actions", el("button.primary", "Answer"), freeText && own),
  );
  form.onsubmit = reporting((event) => {
    event.preventDefault();
    const chosen = [...boxes.filter((box) => box.checked), own].map((input) => input.value).filter(Boolean);
    return lane.call("lane.answer", { id, by: BY, answer: multiple ? chosen : (chosen.at(-1) ?? "") });
  });
  return form;
}

function queueItems(lane, view) {
  const act = (label, method, params) => !lane.readOnly && button(".quiet", label, () => lane.call(method, params));
  const rows = view.queue.map((item) => {
    const canSteer = item.kind !== "steer" && item.kind !== "append" && item.status === "queued";
    const make = () =>
      el(
        "div.queued",
        badge(item.kind.replace("_", " ")),
        item.status !== "queued" && badge(item.status),
        el("span", item.text),
        canSteer && act("Steer now", "lane.promote_queued", { input_id: item.id }),
        act("Remove", "lane.remove_queued", { input_id: item.id }),
      );
    return [item.id, JSON.stringify(item), make];
  });
  const paused = view.queue.some((item) => item.status === "paused");
  const heading = () => el("div.queued", el("h3", `Queue (${view.queue_length})`), paused && act("Resume queue", "lane.resume_queue"));
  return rows.length ? [["heading", `${view.queue_length} ${paused}`, heading], ...rows] : [];
}
