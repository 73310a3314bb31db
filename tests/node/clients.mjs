// Drives the real chat clients for the Python tests: one JSON command a line in, one JSON answer a line out.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { HttpAgent } from "@ag-ui/client";
import * as ai7 from "ai";
import * as ai6 from "ai-6";

// What useChat wraps, with plain state in place of React's.
function useChat({ version, api, id, headers, messages = [], outputs = {}, sendsByItself = true }) {
  const ai = version === 6 ? ai6 : ai7;
  const seen = { toolCalls: [], data: [], requests: 0 };
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
    snapshot: structuredClone.bind(globalThis),
  };
  const counted = (...request) => {
    if (++seen.requests > 20) throw new Error("The page keeps sending.");
    return fetch(...request);
  };
  const chat = new (class extends ai.AbstractChat {})({
    id,
    state,
    transport: new ai.DefaultChatTransport({ api, headers, fetch: counted }),
    sendAutomaticallyWhen: (now) =>
      sendsByItself &&
      (ai.lastAssistantMessageIsCompleteWithApprovalResponses(now) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(now)),
    onData: (part) => seen.data.push(part),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      seen.toolCalls.push(toolName);
      if (toolName in outputs) chat.addToolOutput({ tool: toolName, toolCallId, output: outputs[toolName] });
    },
  });
  return {
    client: chat,
    isBusy: () => ["submitted", "streaming"].includes(chat.status),
    view: () => ({ messages: chat.messages, error: chat.error?.message ?? null, ...seen }),
    async validate() {
      await ai.validateUIMessages({ messages: chat.messages });
    },
  };
}

function agUi({ url, id, headers, messages = [] }) {
  const agent = new HttpAgent({ url, threadId: id, headers, initialMessages: messages });
  let events = [];
  agent.subscribe({
    onEvent({ event }) {
      events = event.type === "RUN_STARTED" ? [event] : [...events, event];
    },
  });
  return {
    client: agent,
    isBusy: () => agent.isRunning,
    view: () => ({ messages: agent.messages, state: agent.state, events }),
  };
}

const pages = [];

// A page may send again by itself, a few promises after it has come to rest.
async function settled(page) {
  await page.action;
  do await sleep(2);
  while (page.isBusy());
  return page.view();
}

const commands = {
  open: ({ kind, ...options }) => pages.push({ useChat, agUi }[kind](options)) - 1,
  begin({ page, method, args }) {
    const target = method === "validate" ? pages[page] : pages[page].client;
    pages[page].action = Promise.resolve(target[method](...args));
    pages[page].action.catch(() => {});
  },
  settle: ({ page }) => settled(pages[page]),
  async until({ page, text }) {
    const deadline = Date.now() + 30_000;
    while (!JSON.stringify(pages[page].view().messages).includes(text)) {
      if (Date.now() > deadline) throw new Error(`No ${text} in ${JSON.stringify(pages[page].view())}`);
      await sleep(2);
    }
    return pages[page].view();
  },
};

console.log = console.error;
for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...params } = JSON.parse(line);
  const tooLong = sleep(45_000, null, { ref: false }).then(() => Promise.reject(new Error("Timed out.")));
  const answer = await Promise.race([(async () => commands[command](params))(), tooLong]).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: String(error.stack ?? error) }),
  );
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
process.exit(0);
