// Tokens, cost and timing for each of a lane's latest requests.

import { $, el, reconcile, table } from "./dom.js";
import { count, money, seconds, tokensIn } from "./format.js";

/** `turns` counts all the lane's turns, also those that are older than the lines in `ledger`. */
export function showTurns(ledger, turns) {
  reconcile($("turns"), [["table", ledger.at(-1)?.seq, () => draw(ledger, turns)]]);
}

function draw(ledger, turns) {
  if (!ledger.length) return el("p.empty", "No requests yet.");
  const rows = ledger.toReversed().map(({ purpose, usage, model, duration, first_token: first, error }) => {
    const name = el(error ? "span.warning" : "span", purpose === "turn" ? count(turns--) : purpose, error && " failed");
    name.title = [model, error].filter(Boolean).join(": ");
    const tokens = [tokensIn(usage), usage.cache_read, usage.output].map(count);
    return [name, ...tokens, money(usage.cost), seconds(first), seconds(duration)];
  });
  const first = Object.assign(el("span", "First"), { title: "Time to the first token" });
  return table(["#", "In", "Cached", "Out", "Cost", first, "Time"], rows);
}
