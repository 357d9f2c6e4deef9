import { type Hook, ModelError, type ModelEvent, type ModelRequest } from "hookline";
import { type Random, seeded } from "../support/random.ts";
import type { Case, Wrapper } from "./case.ts";
import type { Scene } from "./scene.ts";

type Batches = AsyncIterable<ModelEvent[]>;
type Wrap = (request: ModelRequest, next: (request: ModelRequest) => Batches, random: Random, scene: Scene) => Batches;

/** No model reported this, so it must be counted nowhere. */
export const MADE_UP = { inputTokens: 987_654_321, outputTokens: 987_654_321 };

/** These are done to only some calls, so that the conversation still takes its steps. */
const DISRUPTIVE: Wrapper[] = ["answer", "discard", "abandon", "join"];

const WRAP: Record<Wrapper, Wrap> = {
  pass: (request, next) => next(request),

  async *rechunk(request, next, random) {
    const held: ModelEvent[] = [];
    for await (const batch of next(request)) {
      held.push(...batch.flatMap((event) => split(event, random)));
      if (random.chance(0.6)) yield held.splice(0, random.below(held.length + 1));
    }
    yield held;
  },

  async *retry(request, next) {
    try {
      yield await whole(next(request));
    } catch (error) {
      if (!(error instanceof ModelError)) throw error;
      yield* next(request);
    }
  },

  async *answer(request, _next, _random, { text }) {
    yield [{ type: "text", text: request.output ? JSON.stringify({ answer: text }) : text }];
    yield [{ type: "finish", reason: "stop", usage: MADE_UP }];
  },

  async *discard(request, next) {
    await whole(next(request));
    yield* next(request);
  },

  async *abandon(request, next) {
    for await (const _ of next(request)) break;
    yield* next(request);
  },

  async *join(request, next) {
    // Two typed answers in a row would not be JSON.
    if (!request.output) yield* next(request);
    yield* next(request);
  },
};

/** One of a case's `aroundModel` hooks. */
export function wrapper(scene: Scene, { does, innermost }: Case["wrappers"][number], index: number): Hook {
  return {
    name: `${does}-${index}`,
    innermost,
    aroundModel(request, next) {
      const random = seeded(scene.case.seed, `case ${scene.case.number} wrapper ${scene.wrapped.length}`);
      const now = random.chance(DISRUPTIVE.includes(does) ? 0.4 : 1) ? does : "pass";
      scene.wrapped.push(now);
      return WRAP[now](request, next, random, scene);
    },
  };
}

/** Numbers the thread's model calls, and tells the model each number. In the idle turn it only reads its state. */
export function counter(scene: Scene): Hook {
  return {
    name: "counter",
    innermost: true,
    aroundModel(request, next, { threadState }) {
      if (scene.phase !== "idle") threadState.calls = Number(threadState.calls ?? 0) + 1;
      return next({ ...request, instructions: `${request.instructions} Call ${threadState.calls}` });
    },
  };
}

export function countOf({ instructions }: ModelRequest): number {
  return Number(/ Call (\d+)$/.exec(instructions)?.[1]);
}

async function whole(batches: Batches): Promise<ModelEvent[]> {
  return (await Array.fromAsync(batches)).flat();
}

function split(event: ModelEvent, random: Random): ModelEvent[] {
  if (event.type === "finish") return [{ ...event, usage: MADE_UP }];
  // A reply's mark stays whole, so that it can be found in a frame.
  if (event.type === "call" || event.text.includes("-reply")) return [event];
  const at = random.below(event.text.length + 1);
  return [event.text.slice(0, at), event.text.slice(at)].map((text) => ({ ...event, text }));
}
