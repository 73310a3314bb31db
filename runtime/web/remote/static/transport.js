// How the inspector reaches the server from a paired device. The published listener adds this to its page.

import { parseJson } from "../../static/api.js";

// A streaming reply changes the view many times a second, and each change costs a whole request.
const PAUSE_MS = 250;
const plainFetch = fetch;

globalThis.fetch = (path, options = {}) => (String(path).startsWith("frames?") ? pollFrames : sendSigned)(path, options);

async function send(path, options) {
  const response = await plainFetch(path, options);
  if (response.status !== 401) return response;
  location.assign(new URL("../pair", import.meta.url));
  // The page is leaving, and an answer would make it ask for a token that is of no use here.
  return new Promise(() => {});
}

/** The server refuses a call that needs the passkey with a challenge, which is good for that very call. */
async function sendSigned(path, options) {
  const response = await send(path, options);
  if (response.status !== 403) return response;
  const challenge = (await response.clone().json().catch(() => null))?.error?.data?.passkey;
  if (!challenge) return response;
  let assertion;
  try {
    assertion = await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(challenge) });
  } catch {
    // This is an answer and no exception, so that it is not taken for a lost connection and tried again.
    const error = { message: "Nothing was done, since the passkey was not given.", data: { type: "forbidden" } };
    return Response.json({ error }, { status: 403 });
  }
  return send(path, { ...options, headers: { ...options.headers, "lanework-passkey": JSON.stringify(assertion) } });
}

/** Some tunnels hold back server-sent events. This makes the same stream out of long polls. */
async function pollFrames(path, options) {
  const poll = (seen) => send(`remote/${path}&${new URLSearchParams({ seen })}`, options);
  let response = await poll("");
  if (!response.ok) return response;
  const event = (data) => new TextEncoder().encode(`data: ${JSON.stringify(data)}\n\n`);
  let cancelled = false;

  async function pump(stream) {
    while (!cancelled) {
      const { seen, frame, error } = parseJson(await response.text());
      if (frame || error) stream.enqueue(event(frame ?? error));
      if (!response.ok) return stream.close();
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
      response = await poll(seen);
    }
  }

  const start = (stream) => void pump(stream).catch((error) => stream.error(error));
  return new Response(new ReadableStream({ start, cancel: () => (cancelled = true) }));
}
