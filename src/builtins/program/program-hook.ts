import type { Hook, HookContext, Json, JsonObject, Matcher, ToolCall } from "../../kit.ts";
import { isObject } from "../common.ts";
import { canBlock, type ProgramEvent, type Ruling, readReply, type Transport, toDelay } from "./protocol.ts";

/** A command or a service that speaks Claude Code's hook protocol, at one event. */
export interface Program {
  name: string;
  on: ProgramEvent;
  match?: Matcher;
  optionalMatch?: Matcher;
  timeoutMs: number;
  background: boolean;
  /** Whether a failure blocks. If not, it is warned of. */
  failClosed: boolean;
  /** The `cwd` that the program is told of. */
  cwd: string;
  send: Transport;
  /** The name by which the program knows a tool. */
  toolName?(name: string): string;
  /** Narrows `match` by a call's input. */
  concerns?(call: ToolCall): boolean;
}

type Points = (consult: Consult, program: Program) => Omit<Hook, "name">;

/** A program hook's `ctx.state`. */
interface State {
  /** Why the program asked for the run to end. */
  halt?: string;
  /** By call id. */
  rulings?: Record<string, CallRuling>;
}

/** A program's ruling on one call so far, and the inputs that it holds for, as JSON. */
interface CallRuling {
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
    timeoutMs: toDelay(program.timeoutMs + DISPATCH_MARGIN_MS),
    ...(program.match !== undefined && { match: program.match, optionalMatch: program.optionalMatch }),
    ...POINTS[program.on](createConsult(program), program),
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
  async function reconsider(judged: CallRuling, call: ToolCall, ctx: HookContext): Promise<JsonObject | undefined> {
    if (judged.ruling.deny) return undefined;
    const { deny, ask, context, input } = await rule(call, ctx);
    judged.ruling = { deny, ask: ask ?? judged.ruling.ask, context: context ?? judged.ruling.context };
    return input;
  }

  function rulingsOf(ctx: HookContext): Record<string, CallRuling> {
    const state = stateOf(ctx);
    state.rulings ??= {};
    return state.rulings;
  }

  return {
    async transformToolInput(call, ctx) {
      const { input, ...ruling } = await rule(call, ctx);
      const shown = jsonOf(call.input);
      rulingsOf(ctx)[call.callId] = { input: input ? jsonOf(input) : shown, shown, ruling };
      return input && { input };
    },

    async beforeTool(call, ctx) {
      if (program.background) return undefined;
      const judged = rulingsOf(ctx)[call.callId] ?? { input: "", ruling: {} };
      rulingsOf(ctx)[call.callId] = judged;
      // Another hook's rewrite, before this one or after it, must hide neither what the model asked for nor what will run.
      const [original, final] = [jsonOf(call.originalInput), jsonOf(call.input)];
      if (!isSame(original, judged.shown) && !isSame(original, final)) {
        await reconsider(judged, { ...call, input: call.originalInput }, ctx);
      }
      const rewrite = isSame(final, judged.input) ? undefined : await reconsider(judged, call, ctx);
      if (rewrite && !isSame(jsonOf(rewrite), final)) {
        return { block: `hook "${program.name}" asked to change the input after it was final` };
      }
      // Noting both inputs keeps the program from being asked again after a pause.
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

    const receipt = metadata.execution_receipt;
    const error = () => (typeof output === "string" ? output : JSON.stringify(output));
    const fields = {
      ...toolFields(call, program),
      ...(succeeded ? { tool_response: output } : { error: error(), is_interrupt: ctx.signal.aborted }),
      ...(receipt && { execution_receipt: plain(receipt) }),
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

/** A tool's schema may have parsed its input into a BigInt, which JSON has no way to write. A replacer is slow. */
function jsonOf(input: unknown): string {
  try {
    return JSON.stringify(input ?? null);
  } catch {
    return JSON.stringify(input, (_key, value) => (typeof value === "bigint" ? `${value}` : value));
  }
}

function plain(input: unknown): Json {
  return JSON.parse(jsonOf(input));
}

/** Whether two JSON texts are the same input. A schema or a program may have reordered its keys. */
function isSame(json: string, other: string | undefined): boolean {
  if (json === other) return true;
  return json.length === other?.length && isEqual(JSON.parse(json), JSON.parse(other));
}

function isEqual(a: Json | undefined, b: Json | undefined): boolean {
  if (Array.isArray(a)) return Array.isArray(b) && a.length === b.length && a.every((item, i) => isEqual(item, b[i]));
  if (!isObject(a) || !isObject(b)) return a === b;
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => Object.hasOwn(b, key) && isEqual(a[key], b[key]));
}

function withFeedback(output: Json, feedback: string | undefined): Json {
  if (!feedback) return output;
  if (typeof output === "string") return `${output}\n\n${feedback}`;
  if (!isObject(output)) return { output, hookFeedback: feedback };
  const { hookFeedback: earlier } = output;
  return { ...output, hookFeedback: earlier === undefined ? feedback : withFeedback(earlier, feedback) };
}

/** Asks a program about one event. The ruling has a `failure` only if that must block, worded as the reason. */
type Consult = (fields: JsonObject, ctx: HookContext) => Promise<Ruling>;

/** With this many under way, a background program is waited for, so that a slow one cannot pile up. */
const MAX_IN_BACKGROUND = 64;

/** The calls of a step end side by side. Past this many exchanges at once for one run, the rest wait their turn. */
const MAX_FOR_A_RUN = 128;

/** Gives `exchange`, with a queue for each run. One run's calls therefore never hold up another's. */
function createQueue(program: Program) {
  const runs = new Map<string, { count: number; waiting: (() => void)[] }>();
  return async (runId: string, payload: JsonObject, cancel?: AbortSignal): Promise<Ruling> => {
    const run = runs.get(runId) ?? { count: 0, waiting: [] };
    runs.set(runId, run);
    if (++run.count > MAX_FOR_A_RUN) await new Promise<void>((start) => run.waiting.push(start));
    try {
      return await exchange(program, payload, cancel);
    } finally {
      if (--run.count === 0) runs.delete(runId);
      run.waiting.shift()?.();
    }
  };
}

function createConsult(program: Program): Consult {
  const { name, on } = program;
  const send = createQueue(program);
  const warn = (failure: string | undefined): void => {
    if (failure) console.warn(`hookline: hook "${name}" ${failure} in ${on}; the run goes on`);
  };

  let inBackground = 0;
  async function inform(runId: string, payload: JsonObject): Promise<void> {
    inBackground++;
    warn((await send(runId, payload)).failure);
    inBackground--;
  }

  return async (fields, ctx) => {
    const payload = { ...commonFields(program, ctx), ...fields };
    if (program.background) {
      // It only observes, and has heard of this once already.
      if (ctx.replayed) return {};
      const informed = inform(ctx.runId, payload);
      if (inBackground > MAX_IN_BACKGROUND) await informed;
      return {};
    }

    // What follows a tool is the record of something that has happened, so a cancel does not cut it short.
    const { failure, notice, ...ruling } = await send(ctx.runId, payload, canBlock(on) ? ctx.signal : undefined);
    if (notice && !ctx.signal.aborted) await ctx.emit("system_message", { hook: name, message: notice });
    if (failure && program.failClosed && !ruling.deny)
      return { failure: `hook "${name}" ${failure}`, halt: ruling.halt };
    if (!ctx.signal.aborted) warn(ruling.deny ? undefined : failure);
    return ruling;
  };
}

async function exchange(program: Program, payload: JsonObject, cancel?: AbortSignal): Promise<Ruling> {
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), program.timeoutMs);
  const reply = await program.send(payload, cancel ? AbortSignal.any([cancel, deadline.signal]) : deadline.signal);
  clearTimeout(timer);
  if (reply.failure && deadline.signal.aborted) return { failure: `timed out after ${program.timeoutMs} ms` };
  return readReply(reply, program.on, program.name);
}

function commonFields(program: Program, ctx: HookContext): JsonObject {
  return {
    session_id: ctx.threadId,
    transcript_path: "",
    cwd: program.cwd,
    permission_mode: "default",
    hook_event_name: program.on,
    run_id: ctx.runId,
    parent_run_id: ctx.from,
    agent: ctx.agent,
    tenant: ctx.auth.tenant,
    user: ctx.auth.user ?? null,
  };
}
