// Starts the page, and follows its address.

import { call, randomId, signIn, write } from "./api.js";
import { $, reporting } from "./dom.js";
import { onKey, showKeys } from "./keys.js";
import { linkTo, route } from "./route.js";
import { OpenSession } from "./session.js";
import { showSessions } from "./sessions.js";
import { askForTokenWhenRefused } from "./sign-in.js";
import { asAction, keepSteady } from "./steady.js";
import { openView, showViews } from "./views.js";

const POLL_MS = 2000;
const TYPING_MS = 200;

let server = null;
let session = null;

/** Return whether the server is there and takes the token. */
async function connect() {
  const { token, ...place } = route();
  if (token) {
    signIn(token);
    server = null;
    history.replaceState(null, "", linkTo(place));
  }
  server ??= await call("protocol.info").catch((error) => {
    if (error.type !== "unauthorized") throw error;
  });
  if (!server) return false;
  $("sign-in").close();
  $("read-only").hidden = !server.read_only;
  $("new-session").hidden = server.read_only;
  return true;
}

const navigate = reporting(async () => {
  $("sheet").close();
  if (!(await connect())) return;
  const place = route();
  showPane(place.session || place.view ? "main" : "sessions");
  if (session?.id !== place.session) {
    session?.close();
    session = place.session ? new OpenSession(place.session, server.read_only) : null;
  }
  $("session").hidden = !session;
  if (!session) $("details").hidden = true;
  openView(place, { readOnly: server.read_only, onChange: showLists });
  await Promise.all([showLists(), session?.go(place)]);
});

const showLists = reporting(() => Promise.all([showSessions(), showViews()]));

/** A narrow screen has room for one pane: "sessions", "main" or "details". */
function showPane(name) {
  document.body.dataset.pane = name;
  $("show-details").ariaExpanded = String(name === "details");
}

async function poll() {
  if ($("sign-in").open) return;
  if (!server) return navigate();
  // A server that is away shows in the lane's status, so these failures are no news.
  const lists = document.hidden ? [] : [showSessions(), showViews({ isPoll: true })];
  await Promise.allSettled([...lists, session?.poll()]);
}

// The id is made here and kept until the session exists, so a lost answer cannot lead to a second one.
let nextSession = null;
asAction($("new-session"), async () => {
  nextSession ??= `session_${randomId()}`;
  await write("session.open", { session: nextSession });
  history.pushState(null, "", linkTo({ session: nextSession }));
  nextSession = null;
  await navigate();
  $("text").focus();
});

const typing = {};
$("filters").oninput = (event) => {
  clearTimeout(typing[event.target.id]);
  typing[event.target.id] = setTimeout(event.target === $("where") ? showLists : reporting(showSessions), TYPING_MS);
};
$("show-details").onclick = () => showPane(document.body.dataset.pane === "details" ? "main" : "details");
$("hide-details").onclick = () => showPane("main");
$("skip").onclick = () => document.querySelector("main:not([hidden])").focus();
$("show-keys").onclick = showKeys;
$("sheet-close").onclick = () => $("sheet").close();
$("problem").onclick = () => ($("problem").hidden = true);
addEventListener("keydown", onKey);
addEventListener("hashchange", navigate);
// A link to where the page already is changes no address, but the reader may have scrolled away since.
addEventListener("click", (event) => event.target.closest("a")?.href === location.href && navigate());
document.addEventListener("visibilitychange", poll);
askForTokenWhenRefused(navigate);
keepSteady();

const pollLater = () => setTimeout(() => poll().finally(pollLater), POLL_MS);
pollLater();
navigate();
