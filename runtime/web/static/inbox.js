// All that needs a person, in any session, to be dealt with on the spot.

import { call, laneAt } from "./api.js";
import { tryAgain } from "./controls.js";
import { button, choice, el, inTurn, link, reconcile, set } from "./dom.js";
import { chips, wantedMetadata } from "./filter.js";
import { facts, moment, when } from "./format.js";
import { requestCard } from "./requests.js";
import { linkTo } from "./route.js";

const PAGE = 50;
const KINDS = { "": "Everything", approval: "Approvals", question: "Questions", outcome: "Unknown outcomes", tool: "Client tools", failure: "Failures" };

export function inboxView({ readOnly, onChange }) {
  const body = set(el("div"), { id: "inbox", tabIndex: -1 });
  const kind = choice("Kind", KINDS, () => show());
  let limit = PAGE;

  const show = inTurn(async () => {
    const metadata = wantedMetadata();
    const items = await call("runtime.inbox", { kinds: kind.value ? [kind.value] : null, metadata, limit });
    const rows = items.map((item) => [item.cursor, JSON.stringify(item.request), () => errand(item)]);
    if (items.length === limit) rows.push(["more", 0, () => button(".more", "Show more", showMore)]);
    const nothing = kind.value || Object.keys(metadata).length ? "Nothing here matches." : "Nothing needs you.";
    if (!items.length) rows.push(["none", nothing, () => el("p.empty", nothing)]);
    reconcile(body, rows);
  });

  function showMore() {
    limit += PAGE;
    return show();
  }

  function errand(item) {
    const lane = { ...laneAt(item.session, item.lane, readOnly), onDecided: onChange };
    const time = set(el("span.facts", facts(item.lane !== "main" && item.lane, when(item.time))), { title: moment(item.time) });
    const open = link("", linkTo({ session: item.session, lane: item.lane }), "Open");
    const heading = el("div.chips", el("strong", item.name ?? item.session), time, chips(item.metadata).slice(0, 4), open);
    return el("div.errand", heading, item.request ? requestCard(lane, item.request) : failureCard(lane, item.run));
  }

  return { body, options: [kind], show, isLive: true };
}

function failureCard(lane, run) {
  const again = tryAgain(lane, run.id, "Try again");
  const card = el("section.pending.failed", el("h3", `Failed (${run.reason})`), el("p.text.subject", run.error), again && el("div.actions", again));
  return set(card, { tabIndex: -1 });
}
