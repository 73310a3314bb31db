// The keyboard. Tab reaches everything, and these make the usual ways short.

import { $, el, openSheet, table } from "./dom.js";
import { linkTo } from "./route.js";

const SHORTCUTS = {
  "/": ["Search", () => $("search").focus()],
  i: ["Open the inbox", () => (location.hash = linkTo({ view: "inbox" }))],
  j: ["Go to the next thing that waits", () => step(cards(), 1)],
  k: ["Go to the one before", () => step(cards(), -1)],
  m: ["Write a message", () => $("text").focus()],
  "?": ["Show these keys", showKeys],
};

const cards = () => [...document.querySelectorAll("main:not([hidden]) .pending")];

function step(nodes, by) {
  const at = nodes.findIndex((node) => node.contains(document.activeElement));
  nodes[at < 0 ? 0 : at + by]?.focus();
}

export function showKeys() {
  const rows = [
    ...Object.entries(SHORTCUTS).map(([key, [meaning]]) => [key, meaning]),
    ["↑ ↓", "Move through the sessions or the tree"],
    ["Enter", "Send the message. With Shift, begin a new line"],
    ["Esc", "Leave a text field, or close this sheet"],
  ];
  return openSheet("Keys", () => el("div.prose", table(["Key", "Does"], rows.map(([key, meaning]) => [el("kbd", key), meaning]))));
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.closest("dialog")) return;
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const list = event.target === $("search") ? $("sessions") : event.target.closest("#sessions, #tree");
  if (by && list) {
    event.preventDefault();
    step([...list.querySelectorAll("a, button")], by);
  } else if (event.target.matches("textarea, select, input:not([type=radio], [type=checkbox])")) {
    if (event.key === "Escape") (event.target.closest(".pending") ?? event.target.closest("main, nav, aside")).focus();
  } else if (Object.hasOwn(SHORTCUTS, event.key)) {
    event.preventDefault();
    SHORTCUTS[event.key][1]();
  }
}
