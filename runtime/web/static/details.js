// What a session and its lane hold besides the conversation.

import { $, el, reconcile } from "./dom.js";
import { valueNode } from "./values.js";

const section = (key, title, value, make) => [key, JSON.stringify(value), () => el("section", el("h3", title), make(value))];

export function showMetadata(metadata) {
  reconcile($("metadata"), Object.keys(metadata).length ? [section("metadata", "Metadata", metadata, valueNode)] : []);
}

export function showDocuments(documents) {
  reconcile($("documents"), Object.entries(documents).map(([name, value]) => section(name, `Document: ${name}`, value, valueNode)));
}
