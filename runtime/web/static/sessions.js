// The list of sessions, and search.

import { call } from "./api.js";
import { $, badge, button, el, fill, inTurn, link, reconcile } from "./dom.js";
import { wantedMetadata } from "./filter.js";
import { facts, money, when } from "./format.js";
import { linkTo, route } from "./route.js";

const PAGE = 50;
// What each choice of the status filter says, and what it asks for.
const STANDINGS = [
  ["Any status", {}],
  ["Needs a person", { waits_for: "person" }],
  ["Waits for a client", { waits_for: "client" }],
  ["Waits for a signal", { waits_for: "signal" }],
  ["Waits for a timer", { waits_for: "timer" }],
  ["Waits for a quota", { waits_for: "quota" }],
  ["Running", { status: "running" }],
  ["Interrupted", { status: "interrupted" }],
  ["Idle", { status: "idle" }],
];

let limit = PAGE;
let sessions = [];
let isNarrowed = false;
let found = { question: null, hits: [], note: "" };

fill($("standing"), STANDINGS.map(([text]) => el("option", text)));

/** Each poll brings the sessions up to date. Their messages are searched only when the question changes. */
export const showSessions = inTurn(async () => {
  const text = $("search").value.trim();
  const metadata = wantedMetadata();
  const standing = $("standing").selectedIndex;
  sessions = await call("runtime.sessions", { ...STANDINGS[standing][1], metadata, named: text, limit });
  isNarrowed = Boolean(text || standing || Object.keys(metadata).length);
  const question = { text, metadata, limit };
  if (JSON.stringify(question) !== JSON.stringify(found.question)) {
    // While only the limit grows, the hits so far stay where they are.
    found = { question, hits: text === found.question?.text ? found.hits : [], note: text && "Searching the messages…" };
    if (text) search();
  }
  draw();
});

/** The first search of a large database builds its index, so nothing else waits for this. */
const search = inTurn(async () => {
  const asked = found;
  if (!asked.question.text) return;
  try {
    Object.assign(asked, { hits: await call("runtime.search", asked.question), note: "" });
  } catch (error) {
    asked.note = error.message;
  }
  draw();
});

function draw() {
  const open = route().session;
  const items = [
    ...sessions.map((info) => [`session ${info.id}`, JSON.stringify([info, info.id === open]), () => sessionLink(info, open)]),
    ...found.hits.map((hit) => [`hit ${hit.entry_id}`, hit.snippet, () => hitLink(hit)]),
  ];
  if ([found.hits.length, sessions.length].includes(limit)) items.push(["more", 0, () => button(".more", "Show more", showMore)]);
  let note = found.note;
  if (!note && !items.length) note = isNarrowed ? "Nothing matches." : "No sessions yet.";
  if (note) items.push(["note", note, () => el("p.empty", note)]);
  reconcile($("sessions"), items);
}

function showMore() {
  limit += PAGE;
  return showSessions();
}

function sessionLink(info, open) {
  const item = link(
    ".item",
    linkTo({ session: info.id }),
    el("span.line", el("strong", info.name ?? info.id), standingBadge(info)),
    el("span.facts", facts(when(info.updated), info.usage.cost && money(info.usage.cost), info.name && info.id)),
  );
  if (info.id === open) item.ariaCurrent = "page";
  return item;
}

/** Only a wait for a person catches the eye. */
function standingBadge({ status, waits_for: [awaited] }) {
  if (awaited === "person" && status !== "interrupted") return badge("needs you", "waiting");
  if (status === "waiting" && awaited) return badge(awaited);
  return status !== "idle" && badge(status);
}

function hitLink(hit) {
  return link(".item.hit", linkTo({ session: hit.session, entry: hit.entry_id }), el("span.facts", facts(hit.session, when(hit.time))), el("span", hit.snippet));
}
