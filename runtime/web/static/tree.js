// A session's entries as a tree, with the lanes at their tips.

import { call } from "./api.js";
import { $, badge, button, el, openSheet, reconcile } from "./dom.js";
import { entryNode, outline } from "./messages.js";
import { linkTo } from "./route.js";
import { showRequest } from "./transcript.js";

const STRETCH = 12;

/** The tree keeps only this much of an entry, since a session may hold far more than a page should. */
export function nodeOf(entry) {
  const { id, parent_id: parent, seq } = entry;
  return { id, parent, seq, kind: entry.message?.role ?? entry.type, text: outline(entry) };
}

export async function showEntry(lane, id) {
  const entry = await call("session.entry", { session: lane.session, entry_id: id });
  const footer = entry.message?.role === "assistant" && button(".quiet", "Request", () => showRequest(lane, id));
  const node = Object.assign(entryNode(entry, { footer }), { open: true });
  openSheet(`Entry ${entry.seq}`, el("p.facts", `${id} · ${new Date(entry.time * 1000).toLocaleString()}`), node);
}

export function showTree(lane, nodes, lanes, labels) {
  const version = JSON.stringify([lane.session, lane.name, nodes.length, lanes.map((each) => each.tip), labels]);
  reconcile($("tree"), [["tree", version, () => draw(lane, nodes, lanes, labels)]]);
}

function draw(lane, nodes, lanes, labels) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const children = new Map();
  for (const node of nodes) {
    const parent = byId.has(node.parent) ? node.parent : null;
    if (!children.has(parent)) children.set(parent, []);
    children.get(parent).push(node);
  }
  const onPath = new Set();
  for (let id = lanes.find((each) => each.name === lane.name)?.tip; byId.has(id); id = byId.get(id).parent) onPath.add(id);
  const tips = (node) => lanes.filter((each) => each.tip === node.id);
  const isMarked = (node) => labels[node.id] || tips(node).length || !["user", "assistant", "tool_result"].includes(node.kind);

  function row(node) {
    const open = button(".node", node.text, () => showEntry(lane, node.id));
    const links = tips(node).map(({ name }) => Object.assign(el("a.tip", name), { href: linkTo({ session: lane.session, lane: name }) }));
    const item = el(onPath.has(node.id) ? "li.current" : "li", open, labels[node.id] && badge(labels[node.id], "label"), links);
    item.dataset.kind = node.kind;
    return item;
  }

  /** A long stretch without a fork, a tip or a summary folds up but for its ends. */
  function rows(stretch) {
    if (stretch.length <= STRETCH) return stretch.map(row);
    const middle = stretch.slice(3, -6);
    const fold = el("li.fold", button(".quiet", `${middle.length} more`, () => fold.replaceWith(...middle.map(row))));
    return [...stretch.slice(0, 3).map(row), fold, ...stretch.slice(-6).map(row)];
  }

  /** The shown lane's path runs straight down. Other branches are set in where they leave it. */
  function branch(first) {
    const list = el("ol");
    let stretch = [];
    for (let node = first; node; ) {
      const next = children.get(node.id) ?? [];
      const straight = next.find((each) => onPath.has(each.id)) ?? next[0];
      stretch.push(node);
      if (next.length !== 1 || isMarked(node)) {
        list.append(...rows(stretch), ...next.filter((each) => each !== straight).map((each) => el("li.branch", branch(each))));
        stretch = [];
      }
      node = straight;
    }
    return list;
  }

  return el("div", nodes.length ? children.get(null).map(branch) : el("p.empty", "No entries yet."));
}
