import { isAdmissibleReceipt, RECEIPT_KEY } from "../../hooks/receipt.ts";
import type { ToolResult } from "../../hooks/types.ts";
import { type Json, nestsDeeper, toJson } from "../../schema/json.ts";
import { type Tool, ToolFailure } from "../../tools/tool.ts";
import { type DelegatingContext, SUB_AGENT } from "../config/agent-tool.ts";
import { messageOf } from "../process/log.ts";
import type { LiveRun } from "../run/live-run.ts";
import type { Call } from "../run/state.ts";
import { runSubAgent } from "./sub-agent.ts";

/** How long a tool has, once it is told to stop, to clean up and attach a record of what it did. */
const GRACE_MS = 1000;

export interface Execution {
  result: ToolResult;
  /** What went wrong, if the status is `error`. */
  message?: string;
}

/** Runs a tool once. Never rejects: whatever goes wrong is the call's result. */
export async function execute(run: LiveRun, { callId, name }: Call, tool: Tool, input: unknown): Promise<Execution> {
  const { toolMs, jsonDepth } = run.services.limits;
  const timeoutMs = tool.timeoutMs ?? toolMs;
  const controller = new AbortController();
  const attached = new Map<string, Json>();
  let open = true;

  const ctx: DelegatingContext = {
    ...run.context,
    callId,
    signal: controller.signal,
    observed: run.hooks.has("afterTool", name) || run.hooks.has("onError", name),
    attach: (key, value) => void attached.set(key, toJson(value)),
    emit: (event, data) => (open && !run.signal.aborted ? run.emitter.emit(event, data, true) : Promise.resolve()),
    [SUB_AGENT]: (agent, task) => runSubAgent(run, { callId, agent, task, signal: controller.signal }),
  };

  let interruption: string | undefined;
  const overdue = Promise.withResolvers<void>();
  const interrupt = (why: string) => {
    if (interruption) return;
    interruption = why;
    controller.abort();
    clearTimeout(timer);
    timer = setTimeout(overdue.resolve, GRACE_MS);
  };
  const onHalt = () => interrupt("The call was cancelled.");
  let timer = setTimeout(interrupt, timeoutMs, `The call timed out after ${timeoutMs} ms.`);
  run.waiting.add(onHalt);

  let output: Json = null;
  let message: string | undefined;
  try {
    output = toJson(await Promise.race([tool.run(input, ctx), overdue.promise]));
    if (nestsDeeper(output, jsonDepth)) throw new RangeError(`The result nests deeper than ${jsonDepth}.`);
    if (interruption) output = message = interruption;
  } catch (thrown) {
    message = interruption ?? messageOf(thrown);
    output = thrown instanceof ToolFailure ? thrown.output : message;
    if (!run.signal.aborted) run.logThrown("warn", `tool "${name}" failed`, thrown, { tool: name });
  } finally {
    open = false;
    clearTimeout(timer);
    run.waiting.delete(onHalt);
  }

  if (!isAdmissibleReceipt(attached.get(RECEIPT_KEY))) attached.delete(RECEIPT_KEY);
  const status = message === undefined ? "ok" : "error";
  return { result: { status, output, metadata: Object.fromEntries(attached) }, message };
}
