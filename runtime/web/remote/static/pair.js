// The device's side of pairing. The code is spent only by a press, so a link preview does not use it up.

import { $, action, ask, takeFromAddress } from "./page.js";

const POLL_MS = 700;
let code;

function showOnly(id) {
  for (const each of ["naming", "waiting", "paired", "unpaired"]) $(each).hidden = each !== id;
}

function show(device) {
  showOnly(device.status);
  if (device.status === "waiting") {
    $("number").textContent = `${device.number.slice(0, 3)} ${device.number.slice(3)}`;
    $("why").textContent = "It was refused at the machine, or nobody answered in time.";
    setTimeout(refresh, POLL_MS);
  } else {
    $("register").hidden = !device.may_register;
    $("passkey-state").textContent = passkeyState(device);
  }
}

function passkeyState({ passkey, may_register, passkey_required }) {
  if (passkey) return "It has a passkey.";
  if (may_register && passkey_required) return "Approving needs a passkey. Add it now: later you would have to pair again.";
  if (may_register) return "You can add a passkey now, in case approving comes to need one.";
  return passkey_required ? "Approving needs a passkey. Pair this device again to add one." : "";
}

async function refresh() {
  try {
    show(await ask("device"));
    $("problem").textContent = "";
  } catch (error) {
    if (error.status === 401) return showOnly("unpaired");
    $("problem").textContent = error.message;
    setTimeout(refresh, 3 * POLL_MS);
  }
}

function start() {
  code = takeFromAddress("code");
  if (code) showOnly("naming");
  else refresh();
}

$("name").value = navigator.userAgent.match(/iPhone|iPad|Android|Mac|Windows|Linux/)?.[0] ?? "Device";
$("naming").onsubmit = action(async () => show(await ask("pair", { code, name: $("name").value })));
$("register").onclick = action(async () => {
  const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(await ask("passkey/options", {}));
  show(await ask("passkey", await navigator.credentials.create({ publicKey })));
});
// A second scan may open in the same tab, where only the fragment changes.
addEventListener("hashchange", start);
start();
