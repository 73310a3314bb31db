// The server's methods and frames. Addresses are relative, so the page works under any prefix.

const TOKEN = `lanework-token ${location.pathname}`;

export const signIn = (token) => sessionStorage.setItem(TOKEN, token);

async function request(path, options) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw refusal(body?.error ?? { message: `The server answered ${response.status}.` });
}

function refusal({ message, data }) {
  if (data?.type === "unauthorized") dispatchEvent(new Event("unauthorized"));
  return Object.assign(new Error(message), { type: data?.type });
}

export async function call(method, params = {}) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const response = await request("rpc", { method: "POST", headers: { "content-type": "application/json" }, body });
  const { result, error } = await response.json();
  if (error) throw refusal(error);
  return result;
}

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

/** Follow a lane until `signal` aborts. EventSource would do, but it cannot send the token. */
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
        const frames = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
        for (const frame of frames) {
          if (frame.code) throw refusal(frame);
          view = foldFrame(view, frame);
        }
        if (frames.length && !signal.aborted) onView(view);
      }
      throw new Error("The connection to the server was lost.");
    } catch (error) {
      if (!signal.aborted) onLost(error);
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
