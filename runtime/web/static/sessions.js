// The list of sessions, and search.

import { call } from "./api.js";
import { $, badge, button, el, inTurn, link, reconcile } from "./dom.js";
import { facts, money, when } from "./format.js";
import { linkTo, route } from "./route.js";

const PAGE = 50;
let limit = PAGE;
let found = { query: null, hits: [] };

/** Each poll brings the sessions up to date. Their messages are searched only when the question changes. */
export const showSessions = inTurn(async () => {
  const text = $("search").value.trim();
  const query = JSON.stringify([text, limit]);
  const sessions = await call("runtime.sessions", { limit: text ? 1000 : limit });
  if (found.query !== query) found = { query, hits: text ? await call("runtime.search", { text, limit }) : [] };
  const named = sessions.filter((info) => `${info.id}\n${info.name ?? ""}`.toLowerCase().includes(text.toLowerCase()));
  const open = route().session;
  const items = [
    ...named.map((info) => [`session ${info.id}`, JSON.stringify([info, info.id === open]), () => sessionLink(info, open)]),
    ...found.hits.map((hit) => [`hit ${hit.entry_id}`, hit.snippet, () => hitLink(hit)]),
  ];
  if ((text ? found.hits : sessions).length === limit) items.push(["more", 0, () => button(".more", "Show more", showMore)]);
  if (!items.length) items.push(["none", text, () => el("p.empty", text ? "Nothing matches." : "No sessions yet.")]);
  reconcile($("sessions"), items);
});

function showMore() {
  limit += PAGE;
  return showSessions();
}

function sessionLink(info, open) {
  const item = link(
    ".item",
    linkTo({ session: info.id }),
    el("span.line", el("strong", info.name ?? info.id), info.status !== "idle" && badge(info.status)),
    el("span.facts", facts(when(info.updated), info.usage.cost && money(info.usage.cost), info.name && info.id)),
  );
  if (info.id === open) item.ariaCurrent = "page";
  return item;
}

function hitLink(hit) {
  return link(".item.hit", linkTo({ session: hit.session, entry: hit.entry_id }), el("span.facts", facts(hit.session, when(hit.time))), el("span", hit.snippet));
}
