// Tokens, cost and timing for each request of a lane.

import { $, count, el, money, reconcile, seconds, tokensIn } from "./dom.js";

const SHOWN = 200;

export function showTurns(ledger) {
  reconcile($("turns"), [["table", `${ledger[0]?.time} ${ledger.length}`, () => table(ledger)]]);
}

function table(ledger) {
  if (!ledger.length) return el("p.empty", "No requests yet.");
  let turn = 0;
  const rows = ledger.map((line) => [line.purpose === "turn" ? ++turn : line.purpose, line]);
  const headings = ["#", "In", "Cached", "Out", "Cost", "First", "Time"].map((text) => el("th", text));
  headings[5].title = "Time to the first token";
  return el("table", el("thead", el("tr", headings)), el("tbody", rows.slice(-SHOWN).reverse().map(row)));
}

function row([name, { usage, model, duration, first_token: first }]) {
  const tokens = [tokensIn(usage), usage.cache_read, usage.output].map(count);
  const cells = [name, ...tokens, money(usage.cost), seconds(first), seconds(duration)];
  return Object.assign(el("tr", cells.map((text) => el("td", text))), { title: model ?? "" });
}
