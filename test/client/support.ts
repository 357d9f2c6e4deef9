import { type Model, tool } from "hookline";
import { createClient, type StreamEvent } from "hookline/client";
import * as z from "zod";

export const impatient = (baseUrl: string, reconnect = {}) =>
  createClient({ baseUrl, reconnect: { delayMs: 1, ...reconnect } });

export async function collect(stream: AsyncIterable<StreamEvent>, into: StreamEvent[] = []) {
  for await (const event of stream) into.push(event);
  return into;
}

export const textOf = (events: StreamEvent[]) =>
  events.map((event) => (event.type === "text.delta" ? event.text : "")).join("");

/** Says "before ", and then "after" once it is released. */
export function heldModel(before = "before ") {
  const { promise, resolve: release } = Promise.withResolvers<void>();
  const model: Model = {
    name: "held",
    async *stream({ signal }) {
      yield [{ type: "text", text: before }];
      await Promise.race([promise, new Promise((resolve) => signal.addEventListener("abort", resolve))]);
      signal.throwIfAborted();
      yield [
        { type: "text", text: "after" },
        { type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } },
      ];
    },
  };
  return { model, release };
}

/** An agent's `pay` tool, which needs approval, and the amounts that it has paid. */
export function guardedPay() {
  const paid: number[] = [];
  const pay = tool({
    description: "Pays",
    input: z.object({ amount: z.number() }),
    run: ({ amount }) => ({ receipt: paid.push(amount) }),
  });
  return { paid, agent: { tools: { pay }, hooks: [{ name: "ask", beforeTool: () => ({ ask: "money moves" }) }] } };
}
