import type { ToolRequest } from "../schema/events.ts";
import type { Json } from "../schema/json.ts";
import type { ClientResult } from "../schema/requests.ts";
import { unlessAborted } from "../util/async.ts";

/** Declared as a method, so that a handler may name the type of its input. */
interface Handler {
  run(input: unknown, call: { callId: string; signal: AbortSignal }): unknown;
}

/** What runs each client tool, by name. What one returns is the call's output, and what it throws is its error. */
export type ToolHandlers = Record<string, Handler["run"]>;

/** Runs, all at once, the calls that have a handler. The rest are left waiting. */
export function runTools(
  handlers: ToolHandlers,
  requests: readonly ToolRequest[],
  signal: AbortSignal = new AbortController().signal,
): Promise<ClientResult[]> {
  async function runOne({ callId, name, input }: ToolRequest): Promise<ClientResult> {
    try {
      const output = await handlers[name]?.(input, { callId, signal });
      return { callId, output: JSON.parse(JSON.stringify(output) ?? "null") as Json };
    } catch (error) {
      return { callId, error: error instanceof Error ? error.message : String(error) };
    }
  }
  signal.throwIfAborted();
  return unlessAborted(Promise.all(requests.filter(({ name }) => Object.hasOwn(handlers, name)).map(runOne)), signal);
}
