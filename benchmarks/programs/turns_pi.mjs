// Tool turns on pi-durable, with compaction off. The job and the figures are those of meter.py, but for the cap.
import { readFileSync, writeSync } from "node:fs";
import { BACKGROUND_CONTEXT as CONTEXT } from "@earendil-works/chord/context";
import { createModels, createProvider } from "@earendil-works/pi-ai/models";
import * as faux from "@earendil-works/pi-ai/providers/faux";
import { createAssistantMessageEventStream } from "@earendil-works/pi-ai/utils/event-stream";
import * as pi from "@earendil-works/pi-durable";
import { SqliteStorage } from "@earendil-works/pi-durable/storage/sqlite";
import { openNodeSqliteDatabase } from "@earendil-works/pi-durable/storage/sqlite/node";
import * as schema from "@earendil-works/pi-schema";

const RESULT_BYTES = 200;
const WINDOW = 50;
const job = JSON.parse(process.argv[2]);
const calls = [];

function emit(figures) {
  writeSync(1, `${JSON.stringify(figures)}\n`);
}

// The faux provider's own stream would count the whole history's tokens at each request.
function script(_model, { messages }) {
  if (job.reopen) {
    emit({ reached_at: Date.now() / 1000, messages: messages.length, synchronous });
    process.exit(0);
  }
  const { content } = messages.findLast((message) => message.role !== "system");
  const left = Number.parseInt(typeof content === "string" ? content : content[0].text, 10);
  const key = String(left - 1);
  const message = left
    ? faux.fauxAssistantMessage(faux.fauxToolCall("work", { key }, { id: `call${key}` }), { stopReason: "toolUse" })
    : faux.fauxAssistantMessage("done");
  const stream = createAssistantMessageEventStream();
  stream.push({ type: "done", reason: message.stopReason, message });
  stream.end(message);
  return stream;
}

const work = pi.defineTool({
  name: "work",
  description: "Return 200 bytes.",
  parameters: schema.obj({ key: schema.str() }),
  async execute({ key }) {
    calls.push(performance.now());
    return { output: [{ type: "text", text: key.padEnd(RESULT_BYTES, ".") }] };
  },
});

const models = createModels();
models.setProvider(
  createProvider({
    id: "faux",
    auth: { apiKey: { name: "none", resolve: async () => ({ auth: {} }) } },
    models: faux.fauxProvider({ models: [{ id: "script", contextWindow: 1e8 }] }).models,
    api: { stream: script, streamSimple: script },
  }),
);
const registry = pi.createRegistry();
registry.install(pi.defineExtension({ name: "bench", tools: [work] }));
const database = await openNodeSqliteDatabase(job.path);
const options = { models, registry, settings: { compaction: { enabled: false } } };
const harness = await pi.Harness.open(await SqliteStorage.open(database), options, CONTEXT);
const { synchronous } = await database.get("PRAGMA synchronous");

async function converse() {
  const agent = { model: { provider: "faux", modelId: "script" } };
  const conversation =
    job.sessions === 1
      ? await harness.root(CONTEXT, { agent })
      : await harness.createConversation({ agent, ownership: { kind: "ownerless" } }, CONTEXT);
  const submission = await conversation.submit({ type: "input", content: String(job.turns) }, CONTEXT);
  const outcome = await submission.wait(CONTEXT);
  if (outcome.status !== "done") throw new Error(`The run did not finish: ${JSON.stringify(outcome)}`);
}

const began = performance.now();
await Promise.all(Array.from({ length: job.sessions }, converse));
const figures = { turns: calls.length, turn_ms: (performance.now() - began) / calls.length, synchronous };
if (calls.length !== job.sessions * job.turns) throw new Error(`The tool ran ${calls.length} times.`);
if (job.sessions === 1 && calls.length > 2 * WINDOW) {
  figures.slowdown = (calls.at(-1) - calls.at(-1 - WINDOW)) / (calls[2 * WINDOW - 1] - calls[WINDOW - 1]);
}
figures.peak_mib = readFileSync("/proc/self/status", "utf8").match(/VmHWM:\s*(\d+)/)[1] / 1024;
emit(figures);
await harness.close(CONTEXT);
