// Compiled by test/types/types.test.ts. Each `@ts-expect-error` fails the test if the line below it compiles.
import { defineConfig, defineHook, demoModel, type Hook, tool } from "hookline";
import * as z from "zod";

export const right: Hook[] = [
  defineHook({ name: "narrowed", events: ["text.delta"], onEvent: (e) => ({ ...e, text: e.text.trim() }) }),
  defineHook({ name: "hide", events: ["tool.call", "tool.result"], onEvent: (e) => ({ ...e, hidden: true }) }),
  { name: "maybe", beforeTool: async (call) => (call.name === "rm" ? { block: "no" } : undefined) },
  { name: "silent", afterTool: async () => {}, afterRun: (run) => run.items.length },
  { name: "receipt", afterTool: (_, { metadata }) => void metadata.execution_receipt?.exit_code?.toFixed() },
  { name: "around", aroundRun: (next) => next(), shouldStopAfterTurn: (messages) => messages.length > 9 },
];

export const wrong: Hook[] = [
  // @ts-expect-error `ask` belongs to beforeTool
  { name: "a", afterTool: () => ({ ask: "sure?" }) },
  // @ts-expect-error a block needs a reason
  { name: "b", beforeTool: async () => ({ block: true }) },
  // @ts-expect-error not a verdict
  { name: "c", beforeRun: () => "stop" },
  // @ts-expect-error not every event has text
  { name: "d", onEvent: (e) => void e.text },
  // @ts-expect-error a narrowed hook cannot change the type
  defineHook({ name: "e", events: ["text.delta"], onEvent: () => ({ type: "text.delta", id: "b1", text: 1 }) }),
  // @ts-expect-error no such event
  { name: "f", events: ["text"] },
  // @ts-expect-error no such point
  { name: "g", onEvnet: () => {} },
  // @ts-expect-error a filter gives strings
  { name: "h", onText: () => ({ push: () => {}, flush: () => "" }) },
  // @ts-expect-error headers are given only to beforeInbound
  { name: "i", beforeRun: (_, ctx) => void ctx.headers },
];

export default defineConfig({
  agents: {
    typed: {
      model: demoModel(),
      tools: {
        right: tool({ description: "", input: z.object({ id: z.string() }), run: ({ id }) => id.toUpperCase() }),
        // @ts-expect-error the input is inferred from the schema
        wrong: tool({ description: "", input: z.object({ id: z.number() }), run: ({ id }) => id.toUpperCase() }),
      },
    },
  },
});
