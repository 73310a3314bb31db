// Starts the page, and follows its address.

import { call, signIn } from "./api.js";
import { $, reporting } from "./dom.js";
import { linkTo, route } from "./route.js";
import { OpenLane } from "./session.js";
import { showSessions } from "./sessions.js";

const POLL_MS = 2000;
let lane = null;
let visit = 0;

const navigate = reporting(async () => {
  const { token, ...place } = route();
  if (token) {
    signIn(token);
    history.replaceState(null, "", linkTo(place));
  }
  const turn = ++visit;
  lane?.close();
  lane = null;
  const server = await call("protocol.info").catch((error) => {
    if (error.type !== "unauthorized") throw error;
  });
  if (!server || turn !== visit) return;
  $("sign-in").close();
  $("read-only").hidden = !server.read_only;
  $("new-session").hidden = server.read_only;
  $("welcome").hidden = Boolean(place.session);
  $("session").hidden = $("details").hidden = !place.session;
  document.title = place.session ? `${place.session} · Lanework` : "Lanework";
  lane = place.session ? new OpenLane(place.session, place.lane, server.read_only) : null;
  await Promise.all([showSessions(), lane?.open(place.entry)]);
});

async function poll() {
  // A server that is away shows in the lane's status, so these failures are no news.
  if (!document.hidden && !$("sign-in").open) {
    await Promise.allSettled([$("search").value ? null : showSessions(), lane?.refresh()]);
  }
  setTimeout(poll, POLL_MS);
}

let typing;
$("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(reporting(showSessions), 150);
};
$("new-session").onclick = reporting(async () => {
  location.hash = linkTo({ session: (await call("session.open")).id });
});
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    $("composer").requestSubmit();
  }
};
$("sheet-close").onclick = () => $("sheet").close();
$("problem").onclick = () => ($("problem").hidden = true);
$("sign-in-form").onsubmit = (event) => {
  event.preventDefault();
  signIn($("token").value.replace(/[^!-~]/g, ""));
  $("token").value = "";
  navigate();
};
addEventListener("unauthorized", () => $("sign-in").open || $("sign-in").showModal());
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => lane?.watch());

await navigate();
setTimeout(poll, POLL_MS);
