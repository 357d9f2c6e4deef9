import { type ToolContext, tool } from "hookline";
import { vi } from "vitest";
import * as z from "zod";

/** A tool that takes any object, with a spy for `run`. By default it gives its input back. */
export function spyTool(run: (input: Record<string, unknown>, ctx: ToolContext) => unknown = (input) => input) {
  return tool({ description: "For tests", input: z.looseObject({}), run: vi.fn(run) });
}

/** A script step that calls each of these tools with the same input. */
export const calling = (names: string | string[], input: object = {}) => ({
  calls: [names].flat().map((name) => ({ name, input })),
});

/** For a scripted model that serves many runs: calls the tools, and answers once it has their results. */
export const callThenAnswer =
  (names: string | string[], input: object = {}, answer: string | string[] = "Done.") =>
  ({ messages }) =>
    messages.at(-1).role === "tool" ? answer : calling(names, input);

export const aborted = (signal: AbortSignal) =>
  new Promise<void>((resolve) => (signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve())));

/** A model whose first call sends `before`, and then waits for `release` or for the run to stop. */
export function stallingModel(before = ["Hel"], after = ["lo"]) {
  const gate = Promise.withResolvers<void>();
  const reached = Promise.withResolvers<AbortSignal>();
  const model = {
    name: "stalling",
    async *stream({ signal }) {
      for (const text of before) yield [{ type: "text", text }];
      reached.resolve(signal);
      await Promise.race([gate.promise, aborted(signal)]);
      for (const text of after) yield [{ type: "text", text }];
      yield [{ type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } }];
    },
  };
  return { model, release: gate.resolve, stalled: reached.promise };
}

/** `expect.poll` options for a machine that may be busy. */
export const PATIENT = { timeout: 20_000 };
