// The page at the machine: it shows the QR code, confirms a pairing, and lists and revokes devices.

import { $, action, ask, takeFromAddress } from "./page.js";

const POLL_MS = 1000;
const SETTLE_MS = 600;
const TOKEN = "lanework-remote-token";
let listed, layout, settling;

const call = (path, body) => ask(path, body, { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` });
const when = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

const press = (work) => action(() => work().then(refresh));

/** A click just after the list has shifted was meant for whatever stood there before. */
function holdList() {
  $("list").disabled = true;
  clearTimeout(settling);
  settling = setTimeout(() => ($("list").disabled = false), SETTLE_MS);
}

function deviceRow(device) {
  const row = $("device").content.cloneNode(true);
  const facts = [device.id, `last used ${when(device.last_seen)}`, `expires ${when(device.expires)}`];
  row.querySelector("strong").textContent = device.name;
  row.querySelector("p").textContent = [...facts, device.passkey ? "has a passkey" : "no passkey"].join(" · ");
  row.querySelector("button").ariaLabel = `Revoke ${device.name}`;
  row.querySelector("button").onclick = press(() => call("revoke", { id: device.id }));
  return row;
}

async function refresh() {
  const { state, message, origin, closes, invites, applicant, devices } = await call("status");
  $("open").hidden = state !== "open";
  const opened = `Open at ${origin}${closes ? `, until ${when(closes)}` : ""}.`;
  $("state").textContent = state === "open" ? opened : (message ?? "Starting.");
  if (state !== "open") return;
  if (!invites) $("invitation").hidden = true;
  $("applicant").hidden = !applicant;
  $("applicant-name").textContent = applicant ?? "";
  if (!applicant) $("number").value = "";
  $("no-devices").hidden = devices.length > 0;
  if (listed !== JSON.stringify(devices)) $("devices").replaceChildren(...devices.map(deviceRow));
  listed = JSON.stringify(devices);
  const current = JSON.stringify([applicant, $("invitation").hidden, devices.map(({ id }) => id)]);
  if (layout && layout !== current) holdList();
  layout = current;
}

async function poll() {
  await refresh().catch((error) => {
    $("open").hidden = true;
    const needsToken = "This page needs the token. Open it at the address that lanework serve printed.";
    $("state").textContent = error.status === 401 ? needsToken : `The server does not answer: ${error.message}`;
  });
  setTimeout(poll, POLL_MS);
}

function signIn() {
  const token = takeFromAddress("token");
  if (token) sessionStorage.setItem(TOKEN, token);
}

$("invite").onclick = press(async () => {
  const { link, qr } = await call("invite", {});
  $("qr").src = qr;
  $("link").textContent = link;
  $("invitation").hidden = false;
});
$("applicant").onsubmit = press(() => call("confirm", { number: $("number").value }));
$("refuse").onclick = press(() => call("refuse", {}));
$("close").onclick = press(() => call("close", {}));
addEventListener("hashchange", signIn);
signIn();
poll();
