// A Node host for `lanework rpc`. It defines an agent whose tool and policy run here, in JavaScript.
//
//   node examples/rpc_client.mjs [DATABASE]
//
// It needs no packages and no key. LANEWORK names the command if `lanework` is not on the PATH.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

/** Start the server. `handlers` take its calls and notifications, by method name. */
function connect(args, handlers) {
  const server = spawn(process.env.LANEWORK ?? "lanework", ["rpc", ...args], { stdio: ["pipe", "pipe", "inherit"] });
  const send = (message) => server.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
  const waiting = new Map();
  let lastId = 0;

  createInterface({ input: server.stdout }).on("line", async (line) => {
    const { id, method, params, result, error } = JSON.parse(line);
    if (method === undefined) {
      const request = waiting.get(id);
      waiting.delete(id);
      return error ? request?.reject(Object.assign(new Error(error.message), error)) : request?.resolve(result);
    }
    if (id === undefined) return handlers[method]?.(params);
    try {
      send({ id, result: await handlers[method](params) });
    } catch (failure) {
      send({ id, error: { code: 1, message: failure.message } });
    }
  });
  const closed = once(server, "close").then(() => {
    for (const { reject } of waiting.values()) reject(new Error("lanework rpc has ended."));
  });

  return {
    call: (method, params) =>
      new Promise((resolve, reject) => {
        waiting.set(++lastId, { resolve, reject });
        send({ id: lastId, method, params });
      }),
    close: () => (server.stdin.end(), closed),
  };
}

const stock = { bolts: 412, nuts: 96 };

const lanework = connect(["--db", process.argv[2] ?? ":memory:"], {
  "tool.call": ({ name, args }) => {
    console.log(`${name}(${args.part}) ran in Node`);
    return `${stock[args.part]} in stock`;
  },
  "tool.check": ({ args }) =>
    Object.hasOwn(stock, args.part) ? { type: "allow" } : { type: "block", reason: `We do not sell ${args.part}.` },
  event: ({ event }) => {
    if (event.type === "tool_end") console.log(`result: ${event.result.content[0].text}`);
  },
});

const check = (part) => ({ type: "tool_call", name: "check_stock", args: { part } });
await lanework.call("agent.define", {
  // For a real model: "anthropic/<id>", "openai/<id>" or "openai-chat/<id>".
  model: { script: [check("bolts"), check("anvils"), "We have 412 bolts, and we do not sell anvils."] },
  system_prompt: "You answer questions about the warehouse.",
  tools: [
    {
      name: "check_stock",
      description: "Return how many of a part are in stock.",
      parameters: { type: "object", properties: { part: { type: "string" } }, required: ["part"] },
      replay: "safe",
    },
  ],
  policy: true,
});

await lanework.call("session.open", { session: "warehouse" });
await lanework.call("events.subscribe", { session: "warehouse" });
// Run this again on the same database, and the request_id gives back the stored answer.
const result = await lanework.call("lane.prompt", {
  session: "warehouse",
  content: "Do we have bolts and anvils?",
  request_id: "question-1",
});
await lanework.close();
console.log(`${result.status}: ${result.text}`);
