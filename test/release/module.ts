import { redact, type Store, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";

/** Seals the paused runs in the databases beside this file, and nothing else. */
export const SECRET = "the secret of the release fixtures";

const CENTURY_MS = 100 * 365 * 24 * 60 * 60 * 1000;

/** The startup module that those databases were written with. */
export function releaseModule(store: Store) {
  const model = scriptedModel(({ messages }) => {
    const last = messages.at(-1);
    if (last.role === "tool") return ["Sent ", `${last.output}.`];
    if (last.content === "fail") return { text: "Half an ans", error: "overloaded" };
    if (last.content !== "pay") return { reasoning: "A greeting.", text: ["Hello, ", "wörld \0😀"] };
    return { text: "Paying.", calls: [{ name: "pay", input: { account: "hunter2", sum: 5 } }] };
  });
  const input = z.object({ account: z.string(), sum: z.number() });
  const pay = tool({ description: "Pay", input, run: ({ account, sum }) => `${sum} to ${account.toUpperCase()}` });
  const careful = {
    name: "careful",
    beforeTool(_, { state }) {
      state.asked = (state.asked ?? 0) + 1;
      return { ask: "Pay?" };
    },
    afterTool: (_, { output }, { state, metadata }) => ({
      output: `${output} for ${metadata.who}, asked ${state.asked}`,
    }),
  };
  return {
    agents: { main: { model, tools: { pay } } },
    hooks: [redact({ values: ["hunter2"] }), careful],
    limits: { approvalMs: CENTURY_MS },
    log: { level: "silent" as const },
    store,
  };
}
