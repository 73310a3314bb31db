// The list of sessions, and search.

import { call } from "./api.js";
import { $, badge, button, el, money, reconcile, when } from "./dom.js";
import { linkTo, route } from "./route.js";

const PAGE = 50;
let limit = PAGE;
let latest = 0;

export async function showSessions() {
  const text = $("search").value.trim();
  const turn = ++latest;
  const [sessions, hits] = await Promise.all([
    call("runtime.sessions", { limit: text ? 1000 : limit }),
    text ? call("runtime.search", { text, limit }) : [],
  ]);
  if (turn !== latest) return;
  const named = sessions.filter((info) => `${info.id}\n${info.name ?? ""}`.toLowerCase().includes(text.toLowerCase()));
  const open = route().session;
  const items = [
    ...named.map((info) => [`session ${info.id}`, JSON.stringify([info, info.id === open]), () => sessionLink(info, open)]),
    ...hits.map((hit) => [`hit ${hit.entry_id}`, hit.snippet, () => hitLink(hit)]),
  ];
  if ((text ? hits : sessions).length === limit) {
    items.push(["more", 0, () => button(".more", "Show more", () => ((limit += PAGE), showSessions()))]);
  }
  if (!items.length) items.push(["none", text, () => el("p.empty", text ? "Nothing matches." : "No sessions yet.")]);
  reconcile($("sessions"), items);
}

function sessionLink(info, open) {
  const facts = [when(info.updated), info.usage.cost ? money(info.usage.cost) : null, info.name && info.id];
  const link = el(
    "a.item",
    el("span.line", el("strong", info.name ?? info.id), info.status !== "idle" && badge(info.status)),
    el("span.facts", facts.filter(Boolean).join(" · ")),
  );
  link.href = linkTo({ session: info.id });
  if (info.id === open) link.setAttribute("aria-current", "page");
  return link;
}

function hitLink(hit) {
  const link = el("a.item.hit", el("span.facts", `${hit.session} · ${when(hit.time)}`), el("span", hit.snippet));
  link.href = linkTo({ session: hit.session, entry: hit.entry_id });
  return link;
}
