// What a session and its lane hold besides the conversation.

import { $, el, reconcile } from "./dom.js";
import { isEngines } from "./messages.js";
import { scheduleItem } from "./schedules.js";
import { valueNode } from "./values.js";

const section = (key, title, value, make) => [key, JSON.stringify(value), () => el("section", el("h3", title), make(value))];

export function showMetadata(metadata) {
  reconcile($("metadata"), Object.keys(metadata).length ? [section("metadata", "Metadata", metadata, valueNode)] : []);
}

export function showDocuments(documents) {
  const shown = Object.entries(documents).filter(([name]) => !isEngines(name));
  reconcile($("documents"), shown.map(([name, value]) => section(name, `Document: ${name}`, value, valueNode)));
}

export function showSchedules(schedules, readOnly, onChange) {
  $("lane-schedules").parentElement.hidden = !schedules.length;
  reconcile($("lane-schedules"), schedules.map((each) => scheduleItem(each, readOnly, onChange)));
}
