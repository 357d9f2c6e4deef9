import type { HookContext, Matcher, ToolCall } from "../../hooks/types.ts";
import type { JsonObject } from "../../schema/json.ts";
import { canBlock, type ProgramEvent, type Ruling, readReply, type Transport } from "./protocol.ts";

export interface Program {
  name: string;
  on: ProgramEvent;
  match?: Matcher;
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

/** Asks a program about one event. The ruling has a `failure` only if that must block, worded as the reason. */
export type Consult = (fields: JsonObject, ctx: HookContext) => Promise<Ruling>;

/** With this many under way, a background program is waited for, so that a slow one cannot pile up. */
const MOST_IN_BACKGROUND = 64;

export function consulter(program: Program): Consult {
  const { name, on } = program;
  const warn = (failure: string | undefined): void => {
    if (failure) console.warn(`hookline: hook "${name}" ${failure} in ${on}; the run goes on`);
  };

  let inBackground = 0;
  async function inform(payload: JsonObject): Promise<void> {
    inBackground++;
    warn((await exchange(program, payload)).failure);
    inBackground--;
  }

  return async (fields, ctx) => {
    const payload = { ...commonFields(program, ctx), ...fields };
    if (program.background) {
      const informed = inform(payload);
      if (inBackground > MOST_IN_BACKGROUND) await informed;
      return {};
    }

    // What follows a tool is the record of something that has happened, so a cancel does not cut it short.
    const { failure, notice, ...ruling } = await exchange(program, payload, canBlock(on) ? ctx.signal : undefined);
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
