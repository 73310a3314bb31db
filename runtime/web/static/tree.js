// A session's entries as a tree, with the lanes at their tips. It holds one line of each entry, and no files.

import { call } from "./api.js";
import { $, badge, button, el, link, reconcile } from "./dom.js";
import { count } from "./format.js";
import { isBookkeeping } from "./messages.js";
import { linkTo } from "./route.js";

const PAGE = 5000;
const LONGEST_UNFOLDED = 12;
const UNFOLDED_AT_ONCE = 100;
const DEEPEST_INDENT = 8;
const TITLES = { compaction: "Compaction: ", branch_summary: "Branch summary: " };

const isChange = ({ kind, text }) => kind === "custom" && isBookkeeping(text);

/** A summary that is written in the background has a lane of its own, and is then copied to the lane that asked. */
export const isSummaryLane = (name) => name.startsWith("summary/lane_");

export class Tree {
  #session;
  #nodes = new Map();
  #children = new Map([[null, []]]);
  #lastSeq = 0;
  #unfolded = new Set();
  #shown = null;

  constructor(session) {
    this.#session = session;
    reconcile($("tree"), []);
  }

  /** Fetch the entries that were added since the last time. */
  async load() {
    for (let page; !page || page.length === PAGE; ) {
      page = await call("session.outline", { session: this.#session, after: this.#lastSeq, limit: PAGE });
      for (const node of page) {
        this.#nodes.set(node.id, node);
        this.#children.set(node.id, []);
        (this.#children.get(node.parent_id) ?? this.#children.get(null)).push(node);
        this.#lastSeq = node.seq;
      }
    }
  }

  has(id) {
    return this.#nodes.has(id);
  }

  /** The ids from the root down to `tip`. */
  branchTo(tip) {
    const ids = [];
    for (let node = this.#nodes.get(tip); node; node = this.#nodes.get(node.parent_id)) ids.push(node.id);
    return ids.reverse();
  }

  /** Where the newest branch through an entry ends. */
  leafBelow(id) {
    while (this.#children.get(id).length) id = this.#children.get(id).at(-1).id;
    return id;
  }

  show(laneName, lanes, labels, selected) {
    const version = JSON.stringify([laneName, this.#lastSeq, lanes.map((each) => [each.name, each.tip]), labels, selected]);
    if (version === this.#shown?.version) return;
    const isAside = ({ name, tip }) => isSummaryLane(name) && name !== laneName && tip !== selected;
    const tips = Map.groupBy(lanes.filter((each) => !isAside(each)), (each) => this.#lastShown(each.tip));
    // The lane of a summary that failed still stands at an entry of the conversation.
    const drafts = new Set(lanes.map((each) => each.tip).filter((tip) => !tips.has(tip) && this.#isLoneCompaction(tip)));
    const path = new Set(this.branchTo(lanes.find((each) => each.name === laneName)?.tip));
    this.#shown = { version, laneName, tips, drafts, path, labels, selected };
    this.#draw();
  }

  /** A lane that ends with a change of a setting or a document is marked on the entry before that. */
  #lastShown(tip) {
    let node = this.#nodes.get(tip);
    while (node && isChange(node) && this.#nodes.has(node.parent_id)) node = this.#nodes.get(node.parent_id);
    return node?.id;
  }

  #isLoneCompaction(id) {
    return this.#nodes.get(id)?.kind === "compaction" && !this.#children.get(id).length;
  }

  #shownBelow(id) {
    return this.#children.get(id).filter((node) => !this.#shown.drafts.has(node.id));
  }

  #draw() {
    const items = [];
    // The shown lane's path runs straight down, and other branches are set in where they leave it. A stack stands
    // in for recursion, since branches may nest thousands deep.
    const { path } = this.#shown;
    // A sub-agent's lane has a root of its own, which must not read as the next message.
    const stack = this.#shownBelow(null).map((node) => [node, Number(path.size > 0 && !path.has(node.id))]).reverse();
    while (stack.length) {
      const [first, depth] = stack.pop();
      const stretch = [first];
      let next = this.#shownBelow(first.id);
      for (; next.length === 1; next = this.#shownBelow(next[0].id)) stretch.push(next[0]);
      this.#addStretch(items, stretch, depth);
      const straight = next.find((each) => path.has(each.id)) ?? next.at(-1);
      if (straight) stack.push([straight, depth]);
      for (const node of next.toReversed()) {
        if (node !== straight) stack.push([node, depth + 1]);
      }
    }
    if (!items.length) items.push(["none", 0, () => el("li.empty", "No entries yet.")]);
    reconcile($("tree"), items);
  }

  #isMarked({ id, kind }) {
    const { labels, tips, selected } = this.#shown;
    return id in labels || tips.has(id) || id === selected || kind in TITLES;
  }

  /** A long stretch folds up but for its ends and what is marked. Changes of settings and documents are left out. */
  #addStretch(items, stretch, depth) {
    const nodes = stretch.filter((node) => !isChange(node) || this.#isMarked(node));
    let folded = [];
    const addFolded = () => {
      if (folded.length < 3) items.push(...folded.map((node) => this.#row(node, depth)));
      else items.push(this.#fold(folded, depth));
      folded = [];
    };
    nodes.forEach((node, index) => {
      const isAtAnEnd = nodes.length <= LONGEST_UNFOLDED || index < 3 || index >= nodes.length - 6;
      if (!isAtAnEnd && !this.#isMarked(node) && !this.#unfolded.has(node.id)) return folded.push(node);
      addFolded();
      items.push(this.#row(node, depth));
    });
    addFolded();
  }

  #fold(nodes, depth) {
    const unfold = () => {
      for (const node of nodes.slice(0, UNFOLDED_AT_ONCE)) this.#unfolded.add(node.id);
      this.#draw();
    };
    return [nodes[0].id, `${nodes.length} folded at ${depth}`, () => indented(el("li.fold", button(".quiet", `${count(nodes.length)} more`, unfold)), depth)];
  }

  #row({ id, kind, text, source }, depth) {
    const { laneName, tips, path, labels, selected } = this.#shown;
    const session = this.#session;
    const names = (tips.get(id) ?? []).map((each) => each.name);
    const make = () => {
      const open = link(".node", linkTo({ session, lane: path.has(id) && laneName, entry: id }), TITLES[kind], text || "(empty)");
      if (id === selected) open.ariaCurrent = "true";
      const lanes = names.map((name) => link(".tip", linkTo({ session, lane: name }), name));
      const row = el(path.has(id) ? "li.current" : "li", open, labels[id] && badge(labels[id], "label"), lanes);
      row.dataset.kind = source ? "custom" : kind;
      return indented(row, depth);
    };
    return [id, JSON.stringify([depth, names, labels[id], path.has(id) && laneName, id === selected]), make];
  }
}

function indented(row, depth) {
  row.style.setProperty("--depth", Math.min(depth, DEEPEST_INDENT));
  return row;
}
