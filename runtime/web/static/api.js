// All of the page's use of the network. Addresses are relative, so the page works under any prefix.
// A paired device's page wraps the global `fetch`, and knows only the paths "rpc" and "frames?...".

const TOKEN = `lanework-token ${location.pathname}`;
const RETRY_MS = [300, 1000];
const RECONNECT_MS = 1000;
// Reconnecting does not help with these.
const FINAL = ["session_not_found", "not_found", "forbidden", "unauthorized", "invalid_params"];

export const signIn = (token) => sessionStorage.setItem(TOKEN, token);

/** The call may or may not have been carried out. */
const noAnswer = (message) => Object.assign(new Error(message), { type: "no_answer" });

function refusal({ message, data }) {
  if (data?.type === "unauthorized") dispatchEvent(new Event("unauthorized"));
  return Object.assign(new Error(message), { type: data?.type });
}

/** Like JSON.parse, but a whole number that JavaScript would round keeps its digits, as an order's id must. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/(?<![\d.])\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (key, value, { source }) => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
    return isRounded ? JSON.rawJSON(source) : value;
  });
}

async function request(path, options) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers }).catch(() => null);
  if (!response) throw noAnswer("The server did not answer.");
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw body?.error ? refusal(body.error) : noAnswer(`The server answered ${response.status}.`);
}

export async function call(method, params = {}) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const response = await request("rpc", { method: "POST", headers: { "content-type": "application/json" }, body });
  const reply = await response.text().then(parseJson).catch(() => null);
  if (!reply) throw noAnswer("The server's answer was cut short.");
  if (reply.error) throw refusal(reply.error);
  return reply.result;
}

/** Make a change that names itself, by a `request_id` or its target's id, so that a repeat of it does nothing. */
export async function write(method, params) {
  for (const pause of RETRY_MS) {
    try {
      return await call(method, params);
    } catch (error) {
      if (error.type !== "no_answer") throw error;
    }
    await sleep(pause);
  }
  return call(method, params);
}

/** `call` and `write` for one lane. */
export function laneAt(session, name, readOnly) {
  const bound = (send) => (method, params) => send(method, { session, lane: name, ...params });
  return { session, name, readOnly, call: bound(call), write: bound(write) };
}

export const randomId = () => [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(16).padStart(8, "0")).join("");

export const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));

export function foldFrame(view, frame) {
  if (frame.type === "snapshot") return frame.view;
  view = { ...view, ...frame.set };
  if (frame.entries) view.entries = [...view.entries, ...frame.entries].slice(-view.window);
  for (const { index, ...piece } of frame.partial ?? []) {
    view.partial = [...view.partial];
    view.partial[index] = { ...piece, text: (view.partial[index]?.text ?? "") + piece.text };
  }
  return view;
}

/** Follow a lane until `signal` aborts or it is refused for good. EventSource would do, but it cannot send the token. */
export async function watchLane(query, signal, onView, onLost) {
  while (!signal.aborted) {
    try {
      const response = await request(`frames?${new URLSearchParams(query)}`, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let view, rest = "";
      for (let chunk; !(chunk = await reader.read()).done; ) {
        const lines = chunk.value.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop();
        const frames = lines.filter((line) => line.startsWith("data: ")).map((line) => parseJson(line.slice(6)));
        for (const frame of frames) {
          if (frame.code) throw refusal(frame);
          view = foldFrame(view, frame);
        }
        if (frames.length && !signal.aborted) onView(view);
      }
      throw noAnswer("The connection to the server was lost.");
    } catch (error) {
      if (signal.aborted) return;
      const isFinal = FINAL.includes(error.type);
      onLost(error, isFinal);
      if (isFinal) return;
    }
    await sleep(RECONNECT_MS);
  }
}
