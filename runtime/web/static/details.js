// What a session and its lane hold besides the conversation.

import { $, el, reconcile } from "./dom.js";
import { valueNode } from "./values.js";

export async function showDetails(info) {
  const sections = [];
  const add = (title, value, make) => {
    if (Object.keys(value).length) sections.push([title, JSON.stringify(value), () => el("section", el("h3", title), make())]);
  };
  add("Metadata", info.metadata, () => valueNode(info.metadata));
  reconcile($("holdings"), sections);
}
