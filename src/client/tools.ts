import type { Approval, ToolRequest } from "../schema/events.ts";
import type { Json } from "../schema/json.ts";
import type { ClientResult, Decision } from "../schema/requests.ts";
import type { Run } from "../schema/runs.ts";
import { type Awaitable, unlessAborted } from "../util/async.ts";
import { type Post, postDecision, postResults } from "./http.ts";

/** Declared as a method, so that a handler may name the type of its input. */
interface Handler {
  run(input: unknown, call: { callId: string; signal: AbortSignal }): unknown;
}

/** What runs each client tool, by name. What one returns is the call's output, and what it throws is its error. */
export type ToolHandlers = Record<string, Handler["run"]>;

/** Decides a call that its run waits for. With no decision, the call goes on waiting. */
export type ApprovalHandler = (
  approval: Approval,
  context: { runId: string; signal: AbortSignal },
) => Awaitable<Decision | undefined>;

interface Handlers {
  tools?: ToolHandlers;
  onApproval?: ApprovalHandler;
  signal?: AbortSignal;
}

/** The next request that answers something which a run waits for, if the handlers have an answer. */
export async function nextAnswer(
  // A server of the first release has no `toolRequests`.
  { id: runId, approvals, toolRequests = [] }: Run,
  { tools = {}, onApproval, signal = new AbortController().signal }: Handlers,
): Promise<Post | undefined> {
  const results = await runTools(tools, toolRequests, signal);
  if (results.length > 0) return postResults(runId, results);
  for (const approval of approvals) {
    const decision = await unlessAborted(Promise.resolve(onApproval?.(approval, { runId, signal })), signal);
    if (decision) return postDecision(runId, approval.approvalId, decision);
  }
  return undefined;
}

/** Runs, all at once, the calls that have a handler. The rest are left waiting. */
function runTools(
  handlers: ToolHandlers,
  requests: readonly ToolRequest[],
  signal: AbortSignal,
): Promise<ClientResult[]> {
  async function runOne({ callId, name, input }: ToolRequest): Promise<ClientResult> {
    try {
      const output = await handlers[name]?.(input, { callId, signal });
      // `toJson` does the same, but its module would bring zod into the client.
      return { callId, output: JSON.parse(JSON.stringify(output) ?? "null") as Json };
    } catch (error) {
      return { callId, error: String((error as Partial<Error> | null)?.message ?? error) };
    }
  }
  signal.throwIfAborted();
  return unlessAborted(Promise.all(requests.filter(({ name }) => Object.hasOwn(handlers, name)).map(runOne)), signal);
}
