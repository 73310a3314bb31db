// Asking for the server's token.

import { call, signIn } from "./api.js";
import { $ } from "./dom.js";

/** People paste the whole address that the server printed as often as the token alone. */
function tokenIn(text) {
  const address = /https?:\/\/\S+/.exec(text)?.[0];
  if (!address) return text.trim();
  return new URLSearchParams(address.split("#")[1]).get("token") ?? "";
}

export function askForTokenWhenRefused(onSignedIn) {
  addEventListener("unauthorized", () => $("sign-in").open || $("sign-in").showModal());
  $("sign-in").oncancel = (event) => event.preventDefault();
  $("sign-in-form").onsubmit = async (event) => {
    event.preventDefault();
    const token = tokenIn($("token").value);
    $("sign-in-problem").textContent = "";
    try {
      if (!/^[!-~]+$/.test(token)) throw new Error("That holds no token. Paste the whole address, with its part after #.");
      signIn(token);
      await call("protocol.info");
    } catch (error) {
      const isWrong = error.type === "unauthorized";
      $("sign-in-problem").textContent = isWrong ? "That is not this server's token. It may have made a new one when it started." : error.message;
      $("token").select();
      return;
    }
    $("token").value = "";
    await onSignedIn();
  };
}
