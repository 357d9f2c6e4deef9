// The startup module of the servers that are sent large input. The limits on size are the defaults.

import { setImmediate as nextTurn } from "node:timers/promises";
import * as z from "zod";
import * as hookline from "../../src/index.ts";
import { postgresStore } from "../../src/postgres.ts";

const { STRESS_POSTGRES, STRESS_MASKS, STRESS_PROVIDER } = process.env;
const { anthropic, mask, openaiCompatible, openaiResponses, redact, tool } = hookline;

const never = () => new Promise<never>(() => {});
const at = (path: string) => ({ baseUrl: `${STRESS_PROVIDER}${path}`, model: "mock", apiKey: "none" });
const model = openaiCompatible(at("chat"));

/** Each is cheap or made in slices, since a stall in a tool's own code is not the server's. */
const RESULTS = {
  text: (count: number) => "word ".repeat(count),
  rows: (count: number) => Array(count).fill({ id: 1, name: "row" }),
  addresses: (count: number) => "ada@example.com ".repeat(count),
  deep: (count: number) => Array.from({ length: count }).reduce((inner) => [inner], 0),
  async wide(count: number) {
    const result: Record<string, number> = {};
    for (let i = 0; i < count; i++) {
      result[`k${i}`] = i;
      if (i % 5000 === 0) await nextTurn();
    }
    return result;
  },
};
export type ResultKind = keyof typeof RESULTS;

const Count = z.object({ count: z.number() });

const tools = {
  give: tool({
    description: "Gives a large result",
    input: Count.extend({ kind: z.enum(Object.keys(RESULTS) as ResultKind[]) }),
    run: ({ kind, count }) => RESULTS[kind](count),
  }),
  measure: tool({
    description: "Gives the length of a list",
    input: z.object({ list: z.array(z.string()) }),
    run: ({ list }) => list.length,
  }),
  emit: tool({
    description: "Emits events, and waits for none",
    input: Count,
    run({ count }, ctx) {
      for (let i = 0; i < count; i++) void ctx.emit("tick", i);
      return count;
    },
  }),
  pay: tool({ description: "Needs approval", input: z.object({}), run: () => "Paid." }),
  hang: tool({ description: "Never ends", input: z.object({}), run: never, timeoutMs: 500 }),
  stall: tool({
    description: "Keeps the event loop, to show that this would be noticed",
    input: z.object({}),
    run: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500),
  }),
};

const hangsAt = (point: string) => (_: unknown, ctx: hookline.HookContext) =>
  ctx.auth.user === point ? never() : undefined;

export default hookline.defineConfig({
  agents: {
    main: {
      model,
      models: { messages: anthropic(at("messages")), responses: openaiResponses(at("responses")) },
      accepts: ["instructions", "settings", "model", "tools", "output", "files", "thread"],
      tools,
      hooks: [{ name: "ask", match: "pay", beforeTool: () => ({ ask: "It costs money." }) }],
    },
    plain: { model },
    asking: { model, tools, hooks: [{ name: "ask", beforeTool: () => ({ ask: "It is long." }) }] },
    through: {
      model,
      accepts: ["instructions", "settings", "tools", "files", "passthrough"],
      transcript: "on-request",
    },
    hung: {
      model,
      tools,
      hooks: [
        { name: "hung", timeoutMs: 1000, beforeInbound: hangsAt("beforeInbound"), afterRun: hangsAt("afterRun") },
        { name: "ask", beforeTool: () => ({ ask: "It costs money." }) },
      ],
    },
    steady: { model: openaiCompatible(at("steady")), accepts: ["files"] },
  },
  hooks: STRESS_MASKS
    ? [mask({ files: "pass", patterns: [{ name: "marked", pattern: /\[\[(\w+)]]/, group: 1 }] }), redact()]
    : [],
  // A short lease, so that a stall would lapse it.
  store: STRESS_POSTGRES ? postgresStore(STRESS_POSTGRES, { leaseMs: 5000 }) : undefined,
  limits: {
    activeRuns: 50,
    admissionMs: 1000,
    tokensPerDay: { tenant: ({ user }) => (user === "tokensPerDay" ? never() : undefined) },
  },
  /** A key is `tenant.user`. A user who is named after a function or a hook makes it hang. */
  auth(request) {
    const [, tenant = "", user] = /^Bearer (\w+)\.(\w+)$/.exec(request.headers.get("authorization") ?? "") ?? [];
    return user === "auth" ? never() : user ? { tenant, user, role: "admin" } : null;
  },
});
