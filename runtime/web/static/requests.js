// The card of one thing that a call waits for. A lane and the inbox show the same ones.

import { parseJson } from "./api.js";
import { button, el, field, fill, inTurn, link, set } from "./dom.js";
import { moment, pretty, visible } from "./format.js";
import { linkTo } from "./route.js";
import { action } from "./steady.js";
import { diffNode, valueNode } from "./values.js";

const BY = "inspector";
const KINDS = {
  approval: ["needs approval", approval],
  question: ["has a question", question],
  tool: ["waits for its client", clientTool],
  outcome: ["has an unknown outcome", unknownOutcome],
  signal: ["waits for a signal"],
  timer: ["sleeps"],
};

/** `lane` is from `laneAt`. A person is needed only for a card that has controls, so the others look quiet. */
export function requestCard(lane, request) {
  const [title, parts] = KINDS[request.kind] ?? ["waits"];
  const problem = set(el("p.problem"), { role: "alert" });

  /** A refusal is shown on the card that it is about, where it stays until the next try. */
  function decision(spec, label, work) {
    return action(spec, label, async () => {
      problem.textContent = "";
      try {
        await work((method, params) => lane.write(method, { id: request.id, by: BY, ...params }));
        lane.onDecided?.();
      } catch (error) {
        // Someone else has decided, so the card is about to go and would take the news with it.
        if (error.type === "request_conflict" || !problem.isConnected) throw error;
        problem.textContent = error.message;
      }
    });
  }

  const [body, controls] = parts?.(request, decision, lane) ?? [];
  const card = el(
    parts ? "section.pending" : "section.pending.passive",
    el("h3", el("code", request.tool), ` ${title}`),
    request.lane !== lane.name && el("p.facts", "From the sub-agent on ", link("", linkTo({ session: lane.session, lane: request.lane }), request.lane)),
    request.text && el("p.text", visible(request.text)),
    body,
    request.deadline && el("p.facts", `Until ${moment(request.deadline)}`),
    !lane.readOnly && controls && el("div.decide", problem, el("div.actions", controls)),
  );
  card.tabIndex = -1;
  if (lane.readOnly) card.querySelectorAll("input, textarea").forEach((input) => (input.disabled = true));
  return card;
}

const argumentsNode = ({ args }) => (Object.keys(args).length ? valueNode(args) : el("p.facts", "No arguments."));

/** Enter in a one-line field presses the button that the field is for. */
function pressing(target, input) {
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing && !event.repeat) target.click();
  };
  return input;
}

function approval(request, decision, lane) {
  const preview = el("div");
  const shown = el("div", argumentsNode(request));
  let editor = null;

  const showDiff = inTurn(async () => {
    let diff = null;
    try {
      diff = await lane.call("inspector.diff", { id: request.id, args: editor?.changedArgs() ?? null });
    } catch {
      // The arguments are shown in any case, and approving says what is wrong with them.
    }
    fill(preview, diff && diffNode(diff.path, diff.text));
    if (diff && !editor) fill(shown, el("details", el("summary.facts", "Arguments"), argumentsNode(request)));
  });

  function toggleEditor() {
    editor = editor ? null : argumentEditor(request.args, () => mayDiff && showDiff());
    fill(shown, editor ?? argumentsNode(request));
    edit.textContent = editor ? "Discard edits" : "Edit";
    approve.textContent = editor ? "Approve as edited" : "Approve";
    always.hidden = Boolean(editor);
    editor?.querySelector("textarea").focus();
    if (mayDiff) showDiff();
  }

  const mayDiff = typeof request.args.path === "string";
  const approve = decision(".primary", "Approve", (send) => send("lane.approve", { args: editor?.changedArgs() }));
  const always = decision("", "Always allow", (send) => send("lane.approve", { always: true }));
  const deny = decision(".danger", "Deny", (send) => send("lane.deny", { reason: reason.value || null }));
  const reason = pressing(deny, field("input", "Reason, if you deny"));
  const edit = button("", "Edit", toggleEditor);
  always.title = `Approve this call, and every later call of ${request.tool} in this session`;
  if (mayDiff) showDiff();
  return [el("div.subject", shown, preview), [approve, Object.keys(request.args).length > 0 && edit, always, deny, reason]];
}

/** A field for each argument: text as it is, and anything else as JSON. */
function argumentEditor(args, onChange) {
  const inputs = Object.entries(args).map(([name, value]) => {
    const input = set(field("textarea", name), { defaultValue: pretty(value), spellcheck: false, oninput: onChange });
    return { name, value, input, first: input.value };
  });

  function read({ name, value, input, first }) {
    if (input.value === first) return value;
    // A text field turns every line end into a line feed.
    if (typeof value === "string") return value.includes("\r\n") ? input.value.replaceAll("\n", "\r\n") : input.value;
    try {
      return parseJson(input.value);
    } catch {
      throw new Error(`${name} must be JSON, as it was: ${first.slice(0, 60)}`);
    }
  }

  const editor = el("dl.values", inputs.map(({ name, input }) => [el("dt", visible(name)), el("dd", input)]));
  editor.changedArgs = () => {
    if (inputs.every(({ input, first }) => input.value === first)) return undefined;
    return Object.fromEntries(inputs.map((each) => [each.name, read(each)]));
  };
  return editor;
}

let questions = 0;

function question({ options, multiple, free_text: freeText }, decision) {
  const name = `question-${++questions}`;
  const boxes = options.map((value) => set(el("input"), { type: multiple ? "checkbox" : "radio", name, value }));
  const answer = decision(".primary", "Answer", (send) => {
    const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
    if (own.value.trim()) chosen.push(own.value);
    if (!chosen.length) throw new Error(nothingChosen(options, multiple, freeText));
    return send("lane.answer", { answer: multiple ? chosen : chosen[0] });
  });
  const own = pressing(answer, field("input", "Your answer"));
  // A single choice shows one answer at a time, which is then the one that is sent.
  if (!multiple) {
    own.oninput = () => boxes.forEach((box) => (box.checked = false));
    for (const box of boxes) box.onchange = () => (own.value = "");
  }
  const choices = boxes.map((box) => el("label", pressing(answer, box), visible(box.value)));
  return [boxes.length > 0 && el("div.subject", choices), [answer, freeText && own]];
}

function nothingChosen(options, multiple, freeText) {
  if (!options.length) return "Write an answer first.";
  return `${multiple ? "Tick at least one option" : "Choose an option"}${freeText ? ", or write an answer" : ""}.`;
}

function clientTool(request, decision) {
  const result = field("textarea", "The result, if the client cannot give it");
  const provide = (isError) => (send) => {
    if (!result.value.trim()) throw new Error("Write the result first.");
    return send("lane.provide", { result: result.value, is_error: isError });
  };
  const controls = [decision(".primary", "Give result", provide(false)), decision(".danger", "Give as error", provide(true)), result];
  return [el("div.subject", argumentsNode(request)), controls];
}

function unknownOutcome(request, decision) {
  const result = field("input", "What happened, for the model");
  const done = decision(".primary", "It took effect", (send) => send("lane.settle", { done: true, result: result.value || "Done." }));
  const notDone = decision("", "It did not: run it", (send) => send("lane.settle", { done: false }));
  const unknown = decision("", "Cannot tell", (send) => send("lane.settle", { done: null }));
  return [el("div.subject", argumentsNode(request)), [done, notDone, unknown, result]];
}
