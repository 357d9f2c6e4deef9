import { isAdmissibleReceipt, RECEIPT_KEY } from "../../hooks/receipt.ts";
import { type KnowsSecrets, SECRETS_IN } from "../../hooks/secrets-in.ts";
import type { MessageFile } from "../../schema/files.ts";
import { type Json, nestsDeeper, toJson } from "../../schema/json.ts";
import { SHOW_FILE, type ShowingContext, type Tool, ToolFailure } from "../../tools/tool.ts";
import { contentOf, isInstance, messageOf } from "../../util/thrown.ts";
import { type DelegatingContext, SUB_AGENT } from "../config/agent-tool.ts";
import type { Call } from "../run/state.ts";
import type { CallParts } from "./parts.ts";
import type { Execution } from "./review.ts";

/** How long a tool has, once it is told to stop, to clean up and attach a record of what it did. */
const GRACE_MS = 1000;

type ExecuteParts = Pick<CallParts, "hooks" | "halt" | "log" | "emitter" | "limits" | "delegate">;

/** Runs a tool once. Never rejects: whatever goes wrong is the call's result. */
export async function execute(
  parts: ExecuteParts,
  { callId, name }: Call,
  tool: Tool,
  input: unknown,
): Promise<Execution> {
  const { hooks, halt, log, emitter, limits } = parts;
  const timeoutMs = tool.timeoutMs ?? limits.toolMs;
  const controller = new AbortController();
  const { signal } = controller;
  const attached = new Map<string, Json>();
  const files: MessageFile[] = [];
  let open = true;

  const { from: _, resumed: __, ...run } = hooks.context;
  const ctx: DelegatingContext & ShowingContext & KnowsSecrets = {
    ...run,
    callId,
    signal,
    observed: hooks.has("afterTool", name) || hooks.has("onError", name),
    attach: (key, value) => void attached.set(key, toJson(value)),
    emit: (event, data) => (open && !halt.signal.aborted ? emitter.emit(event, data, true) : Promise.resolve()),
    [SHOW_FILE]: (file) => void (open && files.push(file)),
    [SECRETS_IN]: (text) =>
      [...hooks.at("onText"), ...hooks.at("mask")].flatMap(
        ({ hook }) => (hook as KnowsSecrets)[SECRETS_IN]?.(text) ?? [],
      ),
    [SUB_AGENT]: (agent, task) => parts.delegate({ callId, agent, task, signal }),
  };

  let interruption: string | undefined;
  const overdue = Promise.withResolvers<void>();
  const interrupt = (why: string, name: "AbortError" | "TimeoutError") => {
    if (interruption) return;
    interruption = why;
    controller.abort(new DOMException(why, name));
    clearTimeout(timer);
    timer = setTimeout(overdue.resolve, GRACE_MS);
  };
  const onHalt = () => interrupt("The call was cancelled.", "AbortError");
  let timer = setTimeout(interrupt, timeoutMs, `The call timed out after ${timeoutMs} ms.`, "TimeoutError");
  halt.waiting.add(onHalt);

  let output: Json = null;
  let message: string | undefined;
  try {
    output = toJson(await Promise.race([tool.run(input, ctx), overdue.promise]));
    if (interruption) output = message = interruption;
  } catch (thrown) {
    message = interruption ?? messageOf(thrown);
    // An object stays one, so that the filters see its strings as they are, and under their keys.
    output = isInstance(thrown, ToolFailure) ? outputOf(thrown) : (interruption ?? contentOf(thrown));
    if (!halt.signal.aborted) log.thrown("warn", `tool "${name}" failed`, thrown, { tool: name });
  } finally {
    open = false;
    clearTimeout(timer);
    halt.waiting.delete(onHalt);
  }
  if (nestsDeeper(output, limits.jsonDepth)) output = message = `The result nests deeper than ${limits.jsonDepth}.`;

  if (!isAdmissibleReceipt(attached.get(RECEIPT_KEY))) attached.delete(RECEIPT_KEY);
  const status = message === undefined ? "ok" : "error";
  const metadata = Object.fromEntries(attached);
  return { result: { status, output, metadata, ...(files.length > 0 && !interruption && { files }) }, message };
}

function outputOf(failure: ToolFailure): Json {
  try {
    return toJson(failure.output);
  } catch {
    return messageOf(failure);
  }
}
