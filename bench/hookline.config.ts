// hookline as it is measured: the peers' three hooks, and an agent for each of upstream.ts's workloads.
import {
  type AgentConfig,
  confine,
  defineConfig,
  defineHook,
  type Hook,
  mask,
  openaiCompatible,
  redact,
  tool,
} from "hookline";
import * as z from "zod";
import { LOOKUP } from "./history.ts";

const WORKLOADS = ["burst-1", "burst-200", "burst-2000", "burst-20000", "paced-200-20", "paced-30-1000"];
const TURNS = ["turn-10-2", "turn-300-20"];
const baseUrl = `http://127.0.0.1:${process.env.UPSTREAM_PORT}/v1`;

const count = (name: string): Hook => ({
  name,
  onEvent(event, { state }) {
    state.count = ((state.count as number) ?? 0) + 1;
    return event;
  },
});

const agent = (model: string) => ({
  model: openaiCompatible({ baseUrl, model }),
  instructions: "Answer.",
  accepts: ["files"] as const,
});
const agentWithTool = (model: string) => ({
  ...agent(model),
  tools: { lookup: tool({ ...LOOKUP, input: z.object({ address: z.string() }) }) },
});

const gateway = (model: string): AgentConfig => ({
  model: openaiCompatible({ baseUrl, model }),
  accepts: ["instructions", "settings", "model", "tools", "output", "files", "thread", "passthrough", "hostedTools"],
  transcript: "on-request",
});

const { AGENT, TURN, MASK, REDACT, CONFINE } = process.env;
const [models, agentFor] = AGENT ? [["agent-20"], gateway] : TURN ? [TURNS, agentWithTool] : [WORKLOADS, agent];

export default defineConfig({
  agents: Object.fromEntries(models.map((model) => [model, agentFor(model)])),
  hooks: [
    ...(MASK ? [mask(AGENT ? { files: "pass", spread: "strong" } : {})] : []),
    ...(REDACT ? [redact(AGENT ? { keepSent: true } : {})] : []),
    ...(CONFINE ? [confine()] : []),
    defineHook({
      name: "rewrite",
      onEvent: (e) => (e.type === "text.delta" ? { ...e, text: e.text.toUpperCase() } : e),
    }),
    defineHook({ name: "suppress", onEvent: (e) => (e.type === "step.start" ? null : e) }),
    ...Array.from({ length: Number(process.env.HOOKS ?? 3) - 2 }, (_, i) => count(`count ${i}`)),
  ],
});
