import { type Config, HookError, type Model, redact, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import { vi } from "vitest";
import * as z from "zod";

export const AWS_KEY = ["AKIA", "QWERTYUIOPASDFGH"].join("");
export const MARKUP = `<img src=x onerror="document.title='owned'"><script>document.title='owned'</script><b>bold</b>`;

const words = (text: string) => text.match(/\s*\S{1,8}/g)!;
const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** A shop's support agent, whose model picks its reply by a word in the message. `pace` slows it, for screenshots. */
export function shop(pace = 0) {
  const refunds: unknown[] = [];
  const script = scriptedModel(({ messages }) => {
    const last = messages.at(-1)!;
    const usage = { inputTokens: 380 + 97 * messages.length, outputTokens: 23 + 14 * messages.length };
    const say = (text: string) => ({ text: words(text), usage });
    if (last.role === "tool") {
      if (last.name === "refund") return say(`The refund ended as ${last.status}: ${JSON.stringify(last.output)}`);
      return say(`Order 1042 shipped on Tuesday. Its export failed because the key ${AWS_KEY} has expired.`);
    }
    if (/refund/i.test(last.content)) {
      return { usage, calls: [{ name: "refund", input: { order: "1042", amount: 59, note: last.content } }] };
    }
    if (/order/i.test(last.content)) {
      const calls = ["order", "export_log"].map((name) => ({ name, input: { id: "1042" } }));
      return { usage, reasoning: words("I need the order, and the log of its export."), calls };
    }
    return say(`You said: ${last.content}`);
  });
  const model: Model = {
    name: "scripted",
    async *stream(request) {
      for await (const batch of script.stream(request)) {
        if (pace) await sleep(pace);
        yield batch;
      }
    },
  };
  const lookup = (description: string, cost: number, output: object) =>
    tool({ description, input: z.object({ id: z.string() }), run: () => sleep(pace * cost).then(() => output) });

  const config: Config = {
    hooks: [redact()],
    agents: {
      support: {
        model,
        description: "Answers questions about orders, and refunds them when a person agrees.",
        tools: {
          order: lookup("Looks up an order", 6, { status: "shipped", carrier: "post" }),
          export_log: lookup("Reads the export log", 13, { error: `expired key ${AWS_KEY}` }),
          refund: tool({
            description: "Refunds an order",
            input: z.object({ order: z.string(), amount: z.number(), note: z.string() }),
            run: (input) => ({ refund: refunds.push(input) }),
          }),
        },
        hooks: [
          { name: "spam", beforeInbound: ({ input }) => (input === "spam" ? { block: "No spam, please" } : undefined) },
          { name: "today", transformContext: (messages) => [{ role: "user", content: "It is Friday." }, ...messages] },
          { name: "refund-policy", match: "refund", beforeTool: () => ({ ask: "A refund over 50 needs a person." }) },
          { name: "hide-context", events: ["context.info"], onEvent: () => null },
          {
            name: "tone",
            events: ["text.delta"],
            onEvent(event) {
              if (event.type === "text.delta" && event.text.includes("boom")) throw new HookError("too loud");
            },
          },
        ],
      },
      batch: { model, modes: ["blocking"] },
    },
  };
  return { config, refunds };
}

/** A model that says what it is given, when it is given it. */
export function pacedModel() {
  const { readable, writable } = new TransformStream<string, string>();
  const writer = writable.getWriter();
  const model: Model = {
    name: "paced",
    async *stream({ signal }) {
      for await (const text of readable.pipeThrough(new TransformStream(), { signal })) yield [{ type: "text", text }];
      yield [{ type: "finish", reason: "stop" }];
    },
  };
  return { model, say: (text: string, isLast = false) => void writer.write(text).then(() => isLast && writer.close()) };
}

/** Keys named after their users. `watcher` is an admin who may not approve. */
export const PEOPLE = {
  apiKeys: {
    root: { tenant: "acme", user: "root", role: "admin" },
    watcher: { tenant: "acme", user: "watcher", role: "admin", canApprove: false },
    sue: { tenant: "acme", user: "sue", role: "approver" },
    ann: { tenant: "acme", user: "ann", role: "user" },
  },
};

/** An agent that pays each number in the message, with approval. With `slow`, a payment lasts until `release`. */
export function till({ slow = false, by = undefined as "user" | undefined } = {}) {
  const paid: number[] = [];
  const { promise, resolve: release } = Promise.withResolvers<void>();
  const model = scriptedModel(({ messages }) => {
    const last = messages.at(-1)!;
    if (last.role === "tool") return "Settled.";
    return { calls: last.content.match(/\d+/g)!.map((amount) => ({ name: "pay", input: { amount: Number(amount) } })) };
  });
  const pay = tool({
    description: "Pays",
    input: z.object({ amount: z.number() }),
    run: ({ amount }) => paid.push(amount) && (slow ? promise.then(() => "paid") : "paid"),
  });
  const hooks = [{ name: "ask", beforeTool: () => ({ ask: "Money moves.", by }) }];
  return { paid, release, agents: { main: { model, tools: { pay }, hooks } } };
}

/** Does something with the server's clock set back, and gives the UTC day on which it was done. */
export async function daysAgo(days: number, act: () => Promise<unknown>) {
  const then = new Date(Date.now() - days * 86_400_000);
  vi.setSystemTime(then);
  await act().finally(() => vi.useRealTimers());
  return then.toISOString().slice(0, 10);
}
