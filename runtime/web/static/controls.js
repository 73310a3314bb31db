// What stands between the transcript and the composer: how the run stands, what it waits for, and the queue.
// These stay in place while a reply streams, and in view however long the transcript is.

import { write } from "./api.js";
import { $, badge, el, reconcile } from "./dom.js";
import { count, moment } from "./format.js";
import { requestCard } from "./requests.js";
import { action } from "./steady.js";

export function clearControls() {
  for (const id of ["outcome", "pending", "queue", "allowed"]) reconcile($(id), []);
}

export function showControls(lane, view, retry) {
  const cards = view.pending.map((each) => [each.id, JSON.stringify(each), () => requestCard(lane, each)]);
  const heading = ["heading", cards.length, () => el("h3", `${count(cards.length)} calls wait`)];
  reconcile($("pending"), cards.length > 1 ? [heading, ...cards] : cards);
  const version = JSON.stringify([view.status, view.run, view.lock, retry]);
  reconcile($("outcome"), [["outcome", version, () => outcome(lane, view, retry)]]);
  reconcile($("queue"), queueItems(lane, view));
}

function outcome(lane, { status, run, lock }, retry) {
  const offer = (label, method) => !lane.readOnly && action("", label, () => lane.call(method));
  const notice = (spec, text, control) => el(`div.notice${spec}`, el("span", text), control);
  if (lock) return notice("", `This lane is locked: ${lock}`, offer("Unlock", "lane.unlock"));
  if (status === "interrupted") return notice("", "No process is driving this run.", offer("Resume", "lane.resume"));
  if (status === "voice") return notice("", "A voice call is going on. The caller does not see what you send, but the model answers it.");
  if (status === "in_line") return notice("", "This run waits for its turn under a quota.");
  if (status === "retrying" && retry) {
    const { attempt, failure, time, delay } = retry;
    return notice(".waiting", `Try ${attempt} failed (${failure.kind}): ${failure.message} — The next is at ${moment(time + delay)}.`);
  }
  if (status === "idle" && run?.status === "failed") {
    return notice(".failed", `Failed (${run.reason}): ${run.error}`, tryAgain(lane, run.id, "Try again"));
  }
  if (status === "idle" && run?.status === "aborted") return notice("", `Aborted (${run.reason}).`, tryAgain(lane, run.id, "Continue"));
  return el("div");
}

/** It names the run, so that neither a repeat nor a second person continues the run that follows it. */
export function tryAgain(lane, run, label) {
  if (lane.readOnly) return null;
  return action("", label, async () => {
    await lane.write("lane.continue_run", { run_id: run }).catch((error) => {
      if (error.type !== "target_changed") throw error;
    });
    lane.onDecided?.();
  });
}

function queueItems(lane, view) {
  const act = (label, method, params) => !lane.readOnly && action(".quiet", label, () => lane.write(method, params));
  const rows = view.queue.map((item) => {
    const canSteer = item.kind !== "steer" && item.kind !== "append" && item.status === "queued";
    const make = () =>
      el(
        "div.queued",
        badge(item.kind.replace("_", " ")),
        ["task", "schedule"].includes(item.source) && badge(item.source),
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

/** The session's standing decisions, each with the way to withdraw it. */
export function showPolicy(lane, policy, onChange) {
  function row(key, text, method, params) {
    const withdraw = async () => {
      await write(method, { session: lane.session, ...params });
      await onChange();
    };
    const make = () => el("div.queued", el("span", text), method && !lane.readOnly && action(".quiet", "Withdraw", withdraw));
    return [key, 0, make];
  }
  const rows = policy.always_allow.map((tool) => row(`tool ${tool}`, ["Always allowed: ", el("code", tool)], "session.forget_approval", { tool }));
  if (policy.approve_all) rows.push(row("all", "Every call is approved without asking.", "session.set_approval_policy", { approve_all: false }));
  if (policy.read_only) rows.push(row("read-only", "Only read-only tools may run."));
  reconcile($("allowed"), rows);
}
