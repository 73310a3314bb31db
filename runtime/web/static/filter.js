// The filter on the sessions' metadata, which narrows the list, the search and the views alike.

import { parseJson } from "./api.js";
import { $, button } from "./dom.js";

// A key, an equals sign and a value. Either may be in quotes.
const ITEM = /("(?:[^"\\]|\\.)*"|[^\s=,"]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s,]+)/g;

/** What is valid JSON is taken as that, so user=7 finds the number and user="7" the text. */
function read(text) {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}

const written = (value) => (typeof value === "string" && /^[^\s=,"]+$/.test(value) && read(value) === value ? value : JSON.stringify(value));

/** An item that is only half typed counts for nothing yet. */
export function wantedMetadata() {
  const items = [...$("where").value.matchAll(ITEM)];
  return Object.fromEntries(items.map(([, key, value]) => [key.startsWith('"') ? read(key) : key, read(value)]));
}

export const asText = (metadata) => Object.entries(metadata).map(([key, value]) => `${written(key)}=${written(value)}`).join(" ");

export function narrowTo(metadata) {
  $("where").value = asText(metadata);
  $("where").dispatchEvent(new Event("input", { bubbles: true }));
}

/** A button for each plain item of some metadata, which narrows everything to the sessions that have it. */
export function chips(metadata) {
  const plain = Object.entries(metadata).filter(([, value]) => value === null || typeof value !== "object");
  return plain.map(([key, value]) => button(".chip", asText({ [key]: value }), () => narrowTo({ [key]: value })));
}
