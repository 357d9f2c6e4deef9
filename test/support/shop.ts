import { type AgentConfig, type Config, type Hook, type Model, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
import { serve } from "./app.ts";
import { aborted, calling } from "./tools.ts";

const asks: Hook[] = [
  { name: "later", match: "refund", beforeTool: () => ({ ask: "A supervisor decides.", wait: false }) },
  { name: "now", match: "pay", beforeTool: () => ({ ask: "Sure?", rememberAs: "payments" }) },
];

/**
 * An agent that calls `refund`, `pay` or a caller's `locate` when it is told that word, and otherwise says what it last
 * read. `refund` and `pay` need approval, and the run waits only for that of `pay`. `hold` stops the next reply until it
 * is released, or its run stops.
 */
export async function serveShop(agent: Partial<AgentConfig> = {}, config: Partial<Config> = {}) {
  const ran: string[] = [];
  const input = z.object({ amount: z.number() });
  const named = (name: string) =>
    tool({ description: name, input, run: ({ amount }) => ran[ran.push(`${name} ${amount}`) - 1] });
  const script = scriptedModel(({ messages }) => {
    const { content, output } = messages.at(-1);
    if (["refund", "pay", "locate"].includes(content)) return calling(content, { amount: 5 });
    return String(output).includes("awaits approval") ? "Asked." : `Re: ${content ?? JSON.stringify(output)}`;
  });
  let gate: { reach(): void; released: Promise<void> } | undefined;
  const model: Model = {
    name: "shop",
    async *stream(request) {
      const held = gate;
      gate = undefined;
      held?.reach();
      if (held) await Promise.race([held.released, aborted(request.signal)]);
      request.signal.throwIfAborted();
      yield* script.stream(request);
    },
  };
  function hold() {
    const [reached, released] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
    gate = { reach: reached.resolve, released: released.promise };
    return { reached: reached.promise, release: released.resolve };
  }
  const tools = { refund: named("refund"), pay: named("pay") };
  const main = { model, tools, accepts: ["thread"], ...agent, hooks: [...(agent.hooks ?? []), ...asks] };
  const server = await serve({ agents: { main }, ...config });
  /** Decides the approval that was asked for last. */
  async function decide(decision: object = { decision: "approve" }) {
    const [{ id, approvals }] = (await server.get("/v1/runs?status=paused")).data;
    return (await server.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, decision)).body;
  }
  const join = (threadId: string, input: string) => server.run({ threadId, input, ifBusy: "join", background: true });
  const lastRead = () => script.requests.at(-1).messages.map((one) => one.content ?? one.output);
  return { ...server, ran, hold, decide, join, lastRead };
}
