import { isAdmissibleReceipt, RECEIPT_KEY } from "../../hooks/receipt.ts";
import type { Hook, HookContext, ToolCall } from "../../hooks/types.ts";
import { isRecord, type Json, type JsonObject, jsonText, toJson } from "../../schema/json.ts";
import { LONGEST_TIMER_MS } from "../../schema/timeout.ts";
import { canonicalJson } from "../../util/digest.ts";
import { type Consult, consulter, type Program } from "./consult.ts";
import type { ProgramEvent, Ruling } from "./protocol.ts";

type Points = (consult: Consult, program: Program) => Omit<Hook, "name">;

/** A program hook's `ctx.state`. */
interface State {
  /** Why the program asked for the run to end. */
  halt?: string;
  /** By call id. */
  rulings?: Record<string, Judged>;
}

/** What a program has made of one call so far. Inputs are canonical JSON. */
interface Judged {
  /** The input that it would let run: the one that it was shown, or its own rewrite. */
  input: string;
  /** An input that it has been shown. */
  shown?: string;
  ruling: Ruling;
}

/** The program's own timeout must come first, because it blocks one action where the dispatcher's fails the run. */
const DISPATCH_MARGIN_MS = 30_000;

/** Places a program at the hook points that stand for its event. */
export function programHook(program: Program): Hook {
  return {
    name: program.name,
    timeoutMs: Math.min(program.timeoutMs + DISPATCH_MARGIN_MS, LONGEST_TIMER_MS),
    ...(program.match !== undefined && { match: program.match }),
    ...POINTS[program.on](consulter(program), program),
  };
}

const userPromptSubmit: Points = (consult) => ({
  async beforeRun({ input, instructions }, ctx) {
    // The caller writes every one of these, so showing only the last would leave a way round the program.
    const prompts = input.filter(({ role }) => role === "user").map(({ content }) => content);
    const ruling = await consult({ prompt: prompts.join("\n\n") }, ctx);
    const block = refusal(ruling);
    if (block) return { block };
    return ruling.context ? { instructions: `${instructions}\n\n${ruling.context}`.trimStart() } : undefined;
  },
});

const preToolUse: Points = (consult, program) => {
  async function rule(call: ToolCall, ctx: HookContext): Promise<Ruling> {
    const ruling = program.concerns?.(call) === false ? {} : await consult(toolFields(call, program), ctx);
    stateOf(ctx).halt ??= ruling.halt;
    return refusal(ruling) ? { deny: refusal(ruling) } : ruling;
  }

  /** Shows the program another form of a call's input. What it refused or asked about before still stands. */
  async function reconsider(judged: Judged, call: ToolCall, ctx: HookContext): Promise<JsonObject | undefined> {
    if (judged.ruling.deny) return undefined;
    const { deny, ask, context, input } = await rule(call, ctx);
    judged.ruling = { deny, ask: ask ?? judged.ruling.ask, context: context ?? judged.ruling.context };
    return input;
  }

  function rulingsOf(ctx: HookContext): Record<string, Judged> {
    const state = stateOf(ctx);
    state.rulings ??= {};
    return state.rulings;
  }

  return {
    async transformToolInput(call, ctx) {
      const { input, ...ruling } = await rule(call, ctx);
      rulingsOf(ctx)[call.callId] = { input: canonical(input ?? call.input), shown: canonical(call.input), ruling };
      return input && { input };
    },

    async beforeTool(call, ctx) {
      if (program.background) return undefined;
      const judged = rulingsOf(ctx)[call.callId] ?? { input: "", ruling: {} };
      rulingsOf(ctx)[call.callId] = judged;
      // Another hook's rewrite, before this one or after it, must hide neither what the model asked for nor what will run.
      const [original, final] = [canonical(call.originalInput), canonical(call.input)];
      if (original !== judged.shown && original !== final) {
        await reconsider(judged, { ...call, input: call.originalInput }, ctx);
      }
      const rewrite = final === judged.input ? undefined : await reconsider(judged, call, ctx);
      if (rewrite && canonical(rewrite) !== final) {
        return { block: `hook "${program.name}" asked to change the input after it was final` };
      }
      // So that it is not asked again after a pause.
      Object.assign(judged, { input: final, shown: original });
      const block = judged.ruling.deny ?? stateOf(ctx).halt;
      if (block) return { block };
      return judged.ruling.ask ? { ask: judged.ruling.ask } : undefined;
    },

    transformContext(messages, ctx) {
      const { rulings = {} } = stateOf(ctx);
      if (!Object.values(rulings).some(({ ruling }) => ruling.context)) return undefined;
      return messages.map((message) =>
        message.role === "tool"
          ? { ...message, output: withFeedback(message.output, rulings[message.callId]?.ruling.context) }
          : message,
      );
    },

    shouldStopAfterTurn: halted,
  };
};

const afterToolUse: Points = (consult, program) => ({
  async afterTool(call, { status, output, metadata }, ctx) {
    const succeeded = status === "ok";
    if (succeeded !== (program.on === "PostToolUse") || program.concerns?.(call) === false) return undefined;

    const receipt = isAdmissibleReceipt(metadata[RECEIPT_KEY]) ? metadata[RECEIPT_KEY] : undefined;
    const fields = {
      ...toolFields(call, program),
      ...(succeeded ? { tool_response: output } : { error: jsonText(output), is_interrupt: ctx.signal.aborted }),
      ...(receipt && { [RECEIPT_KEY]: toJson(receipt) }),
    };
    const ruling = await consult(fields, ctx);
    if (ruling.failure) return { block: ruling.failure };
    stateOf(ctx).halt ??= ruling.halt;

    // The tool has run, so in this protocol a refusal is only something more for the model to read.
    const feedback = [ruling.deny, ruling.context].filter(Boolean).join("\n");
    if (!feedback && ruling.output === undefined) return undefined;
    return { output: withFeedback(ruling.output ?? output, feedback) };
  },

  ...(!program.background && { shouldStopAfterTurn: halted }),
});

const stop: Points = (consult) => ({
  async afterAnswer({ output, attempt }, ctx) {
    const ruling = await consult({ stop_hook_active: attempt > 1, last_assistant_message: output }, ctx);
    if (ruling.failure) return { block: ruling.failure };
    const retry = ruling.deny ?? ruling.context;
    return retry && !ruling.halt ? { retry } : undefined;
  },
});

const POINTS: Record<ProgramEvent, Points> = {
  UserPromptSubmit: userPromptSubmit,
  PreToolUse: preToolUse,
  PostToolUse: afterToolUse,
  PostToolUseFailure: afterToolUse,
  Stop: stop,
};

function stateOf(ctx: HookContext): State {
  return ctx.state;
}

function halted(_messages: unknown, ctx: HookContext): boolean {
  return stateOf(ctx).halt !== undefined;
}

function refusal({ failure, halt, deny }: Ruling): string | undefined {
  return failure ?? halt ?? deny;
}

function toolFields({ name, input, callId }: ToolCall, program: Program): JsonObject {
  return { tool_name: program.toolName?.(name) ?? name, tool_input: plain(input), tool_use_id: callId };
}

/** A tool's schema may have parsed its input into a BigInt, which JSON has no way to write. */
function plain(input: unknown): Json {
  return JSON.parse(JSON.stringify(input ?? null, (_key, value) => (typeof value === "bigint" ? `${value}` : value)));
}

/** For comparing inputs, whose keys a schema or a program may reorder without changing anything. */
function canonical(input: unknown): string {
  return canonicalJson(plain(input));
}

function withFeedback(output: Json, feedback: string | undefined): Json {
  if (!feedback) return output;
  if (typeof output === "string") return `${output}\n\n${feedback}`;
  if (!isRecord(output)) return { output, hookFeedback: feedback };
  const { hookFeedback: earlier } = output;
  return { ...output, hookFeedback: earlier === undefined ? feedback : withFeedback(earlier, feedback) };
}
