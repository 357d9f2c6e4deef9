// Drawn modules, and drawn traffic for them. Every hook is a pure function of what it is shown, so under the same
// module any difference that a replay reports is false.

import {
  agentTool,
  type Config,
  confine,
  type Hook,
  type Model,
  ModelError,
  mask,
  moderate,
  redact,
  tool,
} from "hookline";
import * as z from "zod";
import type { api } from "../../support/api.ts";
import { type Random, seeded } from "../../support/random.ts";

const TOKEN = `ghp_${"a1B2c3D4e5".repeat(3)}a1B2c3`;
const WORDS = [
  "plum",
  "pear",
  "fig",
  "sour",
  "stop",
  "again",
  "veto",
  TOKEN,
  "bo@out.example",
  "https://out.example/a",
];
const BOTH = ["stream", "blocking"];

const has = (value: unknown, word: string) => JSON.stringify(value).includes(word);
const filter = (push: (text: string) => string, rest = "") => ({ push, flush: () => rest });
const count = (state: Record<string, unknown>, by = 1) => Object.assign(state, { n: Number(state.n ?? 0) + by }).n;
const withText = (batch, change) => batch.map((e) => (e.type === "text" ? { ...e, text: change(e.text) } : e));

/** By name, what each hook does. */
const HOOKS: Record<string, () => Omit<Hook, "name">> = {
  redact: () => redact(),
  redactMail: () => redact({ presets: ["pii"], replacement: "someone" }),
  keepSent: () => redact({ keepSent: true, values: ["fig"], replacement: "***" }),
  mask: () => mask({ restoreFor: ["mail"] }),
  confine: () => confine({ harmless: ["look"], targets: { mail: ["to"] }, allow: ["corp.example"] }),
  moderate: () => moderate({ check: (text) => !text.includes("veto sour") }),
  shout: () => ({ onText: () => filter((text) => text.toUpperCase()) }),
  footer: () => ({ onText: ({ channel }) => (channel === "text" ? filter((text) => text, " Bye.") : undefined) }),
  naive: () => ({ onText: () => filter((text) => text.replaceAll("pear", "sour")) }),

  door: () => ({ beforeInbound: ({ input }) => (has(input, "veto veto") ? { block: "No." } : undefined) }),
  header: () => ({ beforeInbound: (_, { headers }) => (headers.get("x-app") ? undefined : { block: "Which app?" }) }),
  tag: () => ({
    beforeInbound: (request, { auth }) => ({
      request: { ...request, metadata: { ...request.metadata, by: auth.user } },
    }),
  }),
  topic: () => ({
    beforeRun: ({ input }) => (has(input.at(-1), "veto") ? { block: `Not that, ${TOKEN}.` } : undefined),
  }),
  leak: () => ({
    beforeRun: ({ input }) => (has(input, "REDACTED") || has(input, "> > ") ? { block: "Odd." } : undefined),
  }),
  canned: () => ({
    beforeRun: ({ input }) => (has(input.at(-1), "stop") ? { respond: '{"answer":"Stopped."}' } : undefined),
  }),
  quote: () => ({
    beforeRun: ({ input }) => ({ input: input.map((one) => ({ ...one, content: `> ${one.content}` })) }),
  }),
  brief: () => ({ beforeRun: ({ instructions }) => ({ instructions: `${instructions} Be brief.` }) }),
  member: () => ({
    beforeRun: (_, { metadata }) => (metadata.tier === "none" ? { block: "Members only." } : undefined),
  }),
  turns: () => ({ beforeRun: (_, { threadState }) => (count(threadState) === 3 ? { block: "Enough." } : undefined) }),
  budget: () => ({
    afterRun: (_, { threadState }) => void count(threadState),
    beforeRun: (_, { threadState }) => (threadState.n === 2 ? { block: "Spent." } : undefined),
  }),

  window: () => ({ transformContext: (messages) => (has(messages, TOKEN) ? messages.slice(-1) : undefined) }),
  long: () => ({ aroundModel: ({ messages }) => (messages.length > 7 ? { block: "Too long." } : undefined) }),
  system: () => ({
    aroundModel: ({ instructions }) => (instructions.includes("sour") ? { block: "Sour." } : undefined),
  }),
  calls: () => ({
    aroundModel: (_, __, { threadState }) => (count(threadState) === 4 ? { block: "Four." } : undefined),
  }),
  echo: () => ({
    aroundModel: (request, next) => next(request).map((batch) => withText(batch, (t) => t.replace("fig", "fig fig"))),
  }),
  watch: () => ({
    async *aroundModel(request, next) {
      for await (const batch of next(request)) {
        if (has(batch, "veto")) return { block: "It said so." };
        yield batch;
      }
    },
  }),

  cap: () => ({
    match: "pay",
    transformToolInput: ({ input }, { metadata }) =>
      metadata.tier === "low" ? { input: { ...input, amount: 1 } } : undefined,
  }),
  double: () => ({
    match: "pay",
    transformToolInput: ({ input }) => ({ input: { ...input, amount: input.amount * 2 } }),
  }),
  limit: () => ({
    match: "pay",
    beforeTool: ({ input }) => (input.amount > 800 ? { block: `${input.amount} for ${input.note}` } : undefined),
  }),
  ask: () => ({
    match: "pay",
    beforeTool: ({ input }) =>
      input.amount > 300 ? { ask: input.note || "?", by: "user", rememberAs: "pay" } : undefined,
  }),
  second: () => ({ match: "pay", beforeTool: ({ input }) => (input.amount > 600 ? { ask: "Large." } : undefined) }),
  later: () => ({ match: "mail", beforeTool: () => ({ ask: "Send?", wait: false }) }),
  secret: () => ({ beforeTool: ({ input }) => (has(input, TOKEN) ? { block: "A secret." } : undefined) }),
  inside: () => ({
    match: "mail",
    beforeTool: ({ input }) => (input.to.endsWith(".example") ? undefined : { block: "Where?" }),
  }),
  vip: () => ({
    match: "pay",
    beforeTool: (_, { metadata }) => (metadata.tier === "gold" ? undefined : { ask: "Not gold." }),
  }),
  role: () => ({
    match: "look",
    beforeTool: (_, { auth }) => (auth.claims.team === "red" ? { block: "Red." } : undefined),
  }),
  cache: () => ({
    match: "look",
    beforeTool: ({ input }) => (has(input, "pear") ? { respond: "cached sour" } : undefined),
  }),
  sum: () => ({
    match: "pay",
    beforeTool: ({ input }, { state }) => (count(state, input.amount) > 1000 ? { block: "Sum." } : undefined),
  }),
  throws: () => ({
    beforeTool({ input }) {
      if (has(input, "stop again")) throw new Error("broken");
    },
  }),
  withhold: () => ({ afterTool: (_, { output }) => (has(output, "sour") ? { block: "Withheld, plum." } : undefined) }),
  wrap: () => ({ afterTool: (_, { output }) => ({ output: { wrapped: output } }) }),
  shape: () => ({ afterTool: (_, { output }) => (has(output, "wrapped") ? { respond: "twice" } : undefined) }),
  receipt: () => ({
    match: "look",
    afterTool: (_, { metadata }) => (metadata.source ? undefined : { block: "No source." }),
  }),

  halt: () => ({ shouldStopAfterTurn: (messages) => has(messages.at(-1), "stop") }),
  judge: () => ({ afterAnswer: ({ output }) => (output.includes("veto") ? { block: "Vetoed." } : undefined) }),
  redo: () => ({ afterAnswer: ({ output }) => (output.includes("again") ? { retry: "Once more." } : undefined) }),
  first: () => ({ afterAnswer: ({ attempt }) => (attempt === 1 ? { retry: "Never the first." } : undefined) }),
  swap: () => ({
    afterAnswer: ({ output }) => (output.includes("sour") ? { output: '{"answer":"veto again"}' } : undefined),
  }),
  around: () => ({
    aroundRun: async (next) => ((await next()).output.includes("fig") ? { output: '{"answer":"sour"}' } : undefined),
  }),

  quiet: () => ({ eventModes: BOTH, onEvent: ({ type }) => (type === "reasoning.delta" ? null : undefined) }),
  bleep: () => ({
    eventModes: BOTH,
    events: ["text.delta"],
    onEvent: (e) => ({ ...e, text: e.text.replace("sour", "sweet") }),
  }),
  hide: () => ({
    eventModes: BOTH,
    onEvent: (e) => (e.name === "look" && e.type.startsWith("tool.") ? { ...e, hidden: true } : undefined),
  }),
  blank: () => ({
    eventModes: BOTH,
    onEvent: (e) =>
      e.type === "tool.call" && e.input.amount > 500 ? { ...e, input: { amount: 0, note: "" } } : undefined,
  }),
  ...Object.fromEntries(
    ["step.start", "step.end", "tool.call", "tool.result", "approval.request", "custom"].map((type) => [
      `no-${type}`,
      () => ({ eventModes: BOTH, events: [type], onEvent: () => null }),
    ]),
  ),
};

const phrase = ({ below, pick }: Random) => Array.from({ length: 1 + below(3) }, () => pick(WORDS)).join(" ");

function drawnModel(random: Random, names: string[]): Model {
  const { below, chance, pick } = random;
  const inputs = {
    pay: () => (chance(0.1) ? { amount: "lots" } : { amount: below(1000), note: phrase(random) }),
    mail: () => ({ to: pick(["al@corp.example", "bo@out.example"]) }),
    helper: () => ({ input: phrase(random) }),
  };
  function* cut(type: "text" | "reasoning", text: string) {
    for (let at = 0, length = 0; at < text.length; at += length) {
      length = 1 + below(14);
      yield [{ type, text: text.slice(at, at + length) }];
    }
  }
  return {
    name: "drawn",
    async *stream({ messages, output, tools }) {
      const offered = tools.length > 0 ? [...names, ...tools.map(({ name }) => name)] : [];
      const isDone = offered.length === 0 || chance(messages.at(-1)?.role === "tool" ? 0.6 : 0.25);
      const calls = isDone ? [] : Array.from({ length: 1 + below(2) }, () => pick(offered));
      if (chance(0.3)) yield* cut("reasoning", phrase(random));
      const typed = JSON.stringify({ [chance(0.15) ? "wrong" : "answer"]: phrase(random) });
      if (chance(isDone ? 0.97 : 0.4)) yield* cut("text", output && isDone ? typed : phrase(random));
      if (chance(0.04)) throw new ModelError("the provider answered 500");
      for (const [index, name] of calls.entries()) {
        const text = JSON.stringify(inputs[name]?.() ?? { q: phrase(random) });
        yield [
          { type: "call", name },
          { type: "arguments", index, text },
        ];
      }
      const usage = { inputTokens: 40 * messages.length, outputTokens: 5 };
      yield [{ type: "finish", reason: calls.length > 0 ? "tool_calls" : "stop", usage }];
    },
  };
}

/** `make` gives a new copy of the module each time. */
export function drawModule(seed: number, number: number) {
  const random = seeded(seed, `module ${number}`);
  const { below, chance, pick } = random;
  const names = [
    ...new Set(
      Array.from({ length: 1 + below(7) }, () =>
        pick(chance(0.2) ? ["redact", "ask", "limit", "mask", "confine"] : Object.keys(HOOKS)),
      ),
    ),
  ];
  const onTrial = names.filter(() => chance(0.15));
  const [isTyped, compacts, isGateway] = [chance(0.2), chance(0.2), chance(0.35)];

  function make(): Config {
    const draws = seeded(seed, `replies ${number}`);
    const found = (_, ctx) => {
      ctx.attach("source", "web");
      if (draws.chance(0.1)) throw new Error(phrase(draws));
      return ctx.emit("progress", phrase(draws)).then(() => ({ text: phrase(draws) }));
    };
    const tools = {
      pay: tool({
        description: "",
        input: z.object({ amount: z.number(), note: z.string().default("") }),
        run: () => "paid",
      }),
      mail: tool({ description: "", input: z.object({ to: z.email() }), run: () => "sent" }),
      look: tool({ description: "", input: z.object({ q: z.string() }), run: found }),
    };
    const main = {
      model: drawnModel(draws, ["pay", "pay", "invented"]),
      tools: {
        ...tools,
        helper: agentTool({ agent: "helper", description: "" }),
        locate: tool({ description: "", input: z.object({}) }),
      },
      accepts: ["files", ...(isGateway ? ["instructions", "tools"] : [])],
      maxSteps: 5,
      ...(isTyped && { output: z.object({ answer: z.string() }) }),
      ...(compacts && { compaction: { maxTokens: 150, keepLast: 2 } }),
    };
    return {
      agents: { main, helper: { model: drawnModel(draws, []), tools, internal: true, maxSteps: 3 } },
      hooks: names.map((name) => ({ ...HOOKS[name](), name, ...(onTrial.includes(name) && { enforce: false }) })),
      auth: (request) => {
        const user = request.headers.get("authorization")?.slice("Bearer ".length);
        return {
          tenant: "acme",
          user,
          role: user === "root" ? "admin" : "user",
          claims: { team: user === "ann" ? "red" : "blue" },
        };
      },
      log: { level: "silent" },
    } as Config;
  }
  return { make, isGateway, facts: JSON.stringify({ names, onTrial, isTyped, compacts, isGateway }) };
}

type Api = ReturnType<typeof api>;

/** Has a few conversations, and leaves no run going. */
export async function drawTraffic(server: Api, seed: number, number: number, isGateway: boolean): Promise<void> {
  const random = seeded(seed, `traffic ${number}`);
  const { below, chance, pick } = random;
  const root = server.as("root");
  const headers = { "x-app": "shop" };

  async function settled() {
    for (;;) {
      if ((await root.get("/v1/runs?status=running")).data.length === 0)
        return (await root.get("/v1/runs?status=paused")).data;
      await new Promise((resolve) => setTimeout(resolve, 2));
    }
  }

  /** Answers what waits, or else joins, cancels or leaves it. */
  async function answer(user: Api, left: Set<string>): Promise<void> {
    for (let round = 0; round < 12; round++) {
      const run = (await settled()).find(({ id }) => !left.has(id));
      if (!run) return;
      const [[approval], [request]] = [run.approvals, run.toolRequests];
      if (chance(0.06)) left.add(run.id);
      else if (chance(0.08)) await root.post(`/v1/runs/${run.id}/cancel`);
      else if (chance(0.12))
        await user.run(
          { threadId: run.threadId, input: phrase(random), ifBusy: "join", background: true, mode: run.mode },
          headers,
        );
      else if (request)
        await root.post(`/v1/runs/${run.id}/results`, {
          results: [{ callId: request.callId, [pick(["output", "output", "error"])]: phrase(random) }],
        });
      else {
        const how = pick([{}, {}, { remember: true }, { input: { ...approval.input, amount: below(1000) } }]);
        const decision = chance(0.25) ? { decision: "deny", reason: phrase(random) } : { decision: "approve", ...how };
        await (approval.by && chance(0.5) ? user : root).post(
          `/v1/runs/${run.id}/approvals/${approval.approvalId}`,
          decision,
        );
      }
    }
  }

  const left = new Set<string>();
  for (const threadId of ["one", "two"]) {
    const user = server.as(pick(["ann", "bob"]));
    for (let turn = below(4); turn >= 0; turn--) {
      const earlier = (await root.get(`/v1/runs?threadId=${threadId}`)).data.filter(({ replacedBy }) => !replacedBy);
      const files = [{ mediaType: "text/plain", data: btoa(phrase(random)) }];
      const body = {
        threadId,
        input: chance(0.15) ? [{ role: "user", content: phrase(random), files }] : phrase(random),
        metadata: pick([{ tier: "gold" }, { tier: "gold" }, { tier: "low" }, { tier: "none" }, undefined]),
        ...(earlier.length > 0 && chance(0.2) && { replace: pick<{ id: string }>(earlier).id }),
      };
      await (await user.request("POST", pick(["/v1/runs", "/v1/runs/stream"]), body, headers)).text();
      await answer(user, left);
    }
  }

  const messages: object[] = [{ role: "system", content: phrase(random) }];
  const tools = [{ type: "function", function: { name: "open", parameters: { type: "object" } } }];
  for (let turn = isGateway ? 4 : 0; turn > 0; turn--) {
    if (messages.at(-1)?.role !== "tool" || chance(0.3)) messages.push({ role: "user", content: phrase(random) });
    const { body } = await server.as("bob").post("/v1/chat/completions", { model: "main", messages, tools }, headers);
    const message = body.choices?.[0].message;
    if (message) messages.push(message);
    for (const { id } of message?.tool_calls ?? [])
      messages.push({ role: "tool", tool_call_id: id, content: phrase(random) });
  }
  await settled();
}
