// The conversation of one lane, with the reply that is being written.
//
// It shows one unbroken stretch of a branch, however long the branch is. Usually the stretch ends with the lane's
// frames, and grows with them. After a link to an old entry it lies around that entry instead, until the reader has
// paged down to the frames or jumps there.

import { $, button, el, inTurn, link, reconcile, report, set } from "./dom.js";
import { count, facts, moment, money, seconds, tokensIn, when } from "./format.js";
import { markdown, parseMarkdown } from "./markdown.js";
import { isEngines, markdownIn, markerNode, markersNode, messageNode, saveFile, toolCard } from "./messages.js";
import { linkTo } from "./route.js";
import { follow, isFollowing, keepingPlace, reveal } from "./scrolling.js";
import { showRequest, showResult } from "./sheets.js";

const PAGE = 100;
const MOST_WHILE_FOLLOWING = 300;

const callsOf = (entry) => entry.message?.content.filter((block) => block.type === "tool_call") ?? [];

export class Transcript {
  #lane;
  #view = null;
  #ledger = [];
  #entries = [];
  // While the stretch does not reach the frames: the ids of the branch that it lies on.
  #branch = null;
  #results = new Map();
  #closed = false;

  constructor(lane) {
    this.#lane = lane;
    for (const id of ["transcript", "partial", "tasks"]) reconcile($(id), []);
    $("earlier").hidden = $("elsewhere").hidden = true;
    $("earlier").onclick = () => this.#showEarlier().catch(report);
    $("later").onclick = () => this.#showLater().catch(report);
    $("latest").onclick = () => this.showLatest().catch(report);
    follow(true);
  }

  close() {
    this.#closed = true;
  }

  show(view, ledger) {
    this.#view = view;
    this.#ledger = ledger;
    return this.#draw();
  }

  showLatest() {
    if (this.#branch) this.#entries = [];
    this.#branch = null;
    follow(true);
    return this.#draw();
  }

  /** Bring an entry into view. `branch` has the ids of a branch that it lies on, oldest first. */
  async land(id, branch) {
    follow(false);
    if (!this.#entries.some((entry) => entry.id === id)) {
      const last = branch[branch.indexOf(id) + PAGE / 2] ?? branch.at(-1);
      this.#entries = await this.#lane.call("inspector.entries", { last, limit: PAGE });
      this.#branch = branch;
    }
    await this.#draw();
    if (!this.#closed) reveal($("transcript").querySelector(`[data-entry="${CSS.escape(id)}"]`));
  }

  async #showEarlier() {
    const first = this.#entries[0];
    follow(false);
    const earlier = await this.#lane.call("inspector.entries", { last: first.parent_id, limit: PAGE - 1 });
    if (this.#entries[0].id === first.id) this.#entries = [...earlier, ...this.#entries];
    await this.#draw();
  }

  async #showLater() {
    const last = this.#entries.at(-1);
    const ids = this.#branch.slice(this.#branch.indexOf(last.id) + 1).slice(0, PAGE);
    const later = await this.#lane.call("inspector.entries", { last: ids.at(-1), limit: ids.length });
    if (this.#entries.at(-1) === last) this.#entries = [...this.#entries, ...later.slice(-ids.length)];
    await this.#draw();
  }

  /** Carry the stretch on with the frames' entries, if it reaches them. */
  #join() {
    const live = this.#view.entries;
    const last = this.#entries.at(-1)?.id;
    if (this.#branch && !live.some((entry) => entry.id === last || entry.parent_id === last)) return;
    this.#branch = null;
    const joint = this.#entries.findIndex((entry) => entry.id === live[0]?.parent_id);
    this.#entries = [...this.#entries.slice(0, joint + 1), ...live];
    if (isFollowing() && this.#entries.length > MOST_WHILE_FOLLOWING) this.#entries = live;
  }

  #draw = inTurn(async () => {
    if (!this.#view || this.#closed) return;
    this.#join();
    const [view, entries, branch] = [this.#view, this.#entries, this.#branch];
    const writing = branch ? [] : view.partial;
    // Parsing comes first, so that no text is shown plain and then jumps.
    const settled = writing.filter((block) => block.type === "text").map((block) => settledPart(block.text));
    const unseen = entries.filter((entry) => !$("transcript").made.has(entry.id));
    await parseMarkdown(this.#lane.session, [...unseen.flatMap(markdownIn), ...settled]);
    if (this.#closed) return;
    keepingPlace(() => {
      this.#drawEntries(entries, view, branch);
      reconcile($("partial"), writing.map(partialItem));
      $("earlier").hidden = !entries[0]?.parent_id;
      $("elsewhere").hidden = !branch;
      $("later").hidden = !branch || branch.at(-1) === entries.at(-1).id;
      $("branch-end").hidden = !$("later").hidden;
    });
  });

  #drawEntries(entries, view, branch) {
    const results = entries.filter((entry) => entry.message?.role === "tool_result");
    this.#results = new Map(results.map((entry) => [entry.message.call_id, entry]));
    // Nothing runs on a lane that no process drives.
    const isCutOff = (card) => view.status === "interrupted" && card.status === "running";
    const tools = view.tools.map((card) => (isCutOff(card) ? { ...card, status: "cut off" } : card));
    const live = new Map(tools.map((card) => [card.id, card]));
    const called = new Set(entries.flatMap(callsOf).map((call) => call.id));
    // A reply and its line in the ledger share a commit, and so a time.
    const durations = new Map(this.#ledger.filter((line) => line.purpose === "turn").map((line) => [line.time, line.duration]));

    const update = (entry) => (node) => {
      for (const [id, card] of node.cards) {
        const result = this.#results.get(id);
        card.show(result?.message, live.get(id));
        if (result) card.dataset.entry = result.id;
      }
      if (node.timing && !node.timing.textContent && durations.has(entry.time)) {
        node.timing.textContent = ` · ${seconds(durations.get(entry.time))}`;
      }
    };
    const items = grouped(entries.filter((entry) => !called.has(entry.message?.call_id) && !isEngines(entry.kind))).map((group) => {
      const [entry] = group;
      if (entry.type === "message") return [entry.id, 0, () => this.#messageNode(entry), update(entry)];
      return [entry.id, group.length, () => (entry.type === "custom" ? markersNode(group) : markerNode(entry))];
    });
    if (!items.length) items.push(["none", 0, () => el("p.empty", "No messages yet.")]);
    reconcile($("transcript"), items);
    const others = branch ? [] : tools.filter((card) => !called.has(card.id));
    reconcile($("tasks"), others.map((card) => [card.id, 0, () => toolCard(card), (node) => node.show(null, card)]));
  }

  #messageNode(entry) {
    const lane = this.#lane;
    const { role, model, usage } = entry.message;
    const cards = new Map();
    const timing = role === "assistant" && el("span");
    const place = link("", linkTo({ session: lane.session, lane: lane.name, entry: entry.id }), when(entry.time));
    place.title = `Link to this message of ${moment(entry.time)}`;
    const agent = entry.agent !== "default" && entry.agent;
    const cost = model && [
      el("span", facts(agent, model, `${count(tokensIn(usage))} in, ${count(usage.output)} out`, money(usage.cost)), timing),
      button(".quiet", "Request", () => showRequest(lane, entry)),
    ];
    const node = messageNode(entry.message, {
      card: (call) => {
        cards.set(call.id, toolCard(call, () => showResult(lane, call, this.#results.get(call.id))));
        return cards.get(call.id);
      },
      download: async (index) => saveFile((await lane.entry(entry.id)).message.content[index]),
      source: entry.source,
      footer: el("footer.facts", place, cost),
    });
    node.dataset.entry = entry.id;
    return set(node, { cards, timing });
  }
}

/** Each entry is a group, but custom entries that follow each other are one. */
function grouped(entries) {
  const groups = [];
  for (const entry of entries) {
    if (entry.type === "custom" && groups.at(-1)?.[0].type === "custom") groups.at(-1).push(entry);
    else groups.push([entry]);
  }
  return groups;
}

/** The finished paragraphs of a text that is being written. They are parsed as they come, and not at each word. */
const settledPart = (text) => text.slice(0, Math.max(0, text.lastIndexOf("\n\n")));

function partialItem(block, index) {
  const make = () => el(block.type === "tool_call" ? "div.card.tool" : "div.writing");
  const update = (node) => {
    const settled = block.type === "text" ? settledPart(block.text) : "";
    const rest = block.text.slice(settled.length).replace(/^\n+/, "");
    const tail = () => {
      if (block.type === "tool_call") return el("div.heading", el("strong", block.name), el("code", rest.slice(-200)));
      return el(block.type === "thinking" ? "p.text.facts" : "p.text", rest);
    };
    reconcile(node, [settled && ["settled", settled, () => markdown(settled)], ["rest", rest, tail]].filter(Boolean));
  };
  return [index, block.type, make, update];
}
