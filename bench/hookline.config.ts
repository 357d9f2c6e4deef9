// hookline as it is measured: the peers' three hooks, and an agent for each of upstream.ts's workloads.
import { defineConfig, defineHook, type Hook, openaiCompatible, redact } from "hookline";

const WORKLOADS = ["burst-1", "burst-200", "burst-2000", "burst-20000", "paced-200-20", "paced-30-1000"];
const baseUrl = `http://127.0.0.1:${process.env.UPSTREAM_PORT}/v1`;

const count = (name: string): Hook => ({
  name,
  onEvent(event, { state }) {
    state.count = ((state.count as number) ?? 0) + 1;
    return event;
  },
});

export default defineConfig({
  agents: Object.fromEntries(
    WORKLOADS.map((model) => [model, { model: openaiCompatible({ baseUrl, model }), instructions: "Answer." }]),
  ),
  hooks: [
    ...(process.env.REDACT ? [redact()] : []),
    defineHook({
      name: "rewrite",
      onEvent: (e) => (e.type === "text.delta" ? { ...e, text: e.text.toUpperCase() } : e),
    }),
    defineHook({ name: "suppress", onEvent: (e) => (e.type === "step.start" ? null : e) }),
    ...Array.from({ length: Number(process.env.HOOKS ?? 3) - 2 }, (_, i) => count(`count ${i}`)),
  ],
});
