import { REMEMBERED } from "../../hooks/hook-set.ts";
import type { Ask } from "../../hooks/types.ts";
import { newApprovalId } from "../../schema/ids.ts";
import type { DecisionRecord } from "../../schema/runs.ts";
import { fingerprint } from "../../util/digest.ts";
import type { Note } from "../audit/run-audit.ts";
import type { ActiveRun, RunCore } from "../run/run.ts";
import type { PendingApproval, SavedInput, StepCall } from "../run/state.ts";

// What hooks ask about a call: which asks a thread has had answered for good, the approval that the rest make,
// and what the audit log is told of both.

export interface HookAsk extends Ask {
  hook: string;
  confines: boolean | undefined;
}

/** Past this many in a thread, the oldest is asked about again. */
const MAX_REMEMBERED = 1000;

/** Who made a remembered decision. That of a `user` answers only later asks that say `by: "user"`. */
type Authority = "user" | "approver";

const keyOf = ({ hook, rememberAs }: HookAsk): Promise<string> => fingerprint([hook, rememberAs]);

/** The thread's remembered decisions. They are trimmed here, since a deferred call's run can add keys but not remove any. */
function rememberedIn({ core }: ActiveRun): Record<string, Authority> {
  const memory = core.threadState.reserved(REMEMBERED);
  for (const key of Object.keys(memory).slice(0, -MAX_REMEMBERED)) delete memory[key];
  return memory as Record<string, Authority>;
}

/** The asks that no remembered decision answers. */
export async function openAsks(run: ActiveRun, asks: readonly HookAsk[]): Promise<HookAsk[]> {
  const open: HookAsk[] = [];
  // A `user` decision was the thread's owner's, so it does not cover an admin's run in that thread.
  const isOwnersRun = run.record.run.user === run.record.owner;
  for (const ask of asks) {
    const authority = ask.rememberAs === undefined ? undefined : rememberedIn(run)[await keyOf(ask)];
    if (authority !== "approver" && !(authority === "user" && ask.by === "user" && isOwnersRun)) open.push(ask);
  }
  return open;
}

/**
 * The first ask gives the reason. One approval answers them all, so a warning that the model may be misled is added to it.
 * The user may decide only if every ask allows it.
 */
export async function approvalFor(
  run: ActiveRun,
  asks: readonly HookAsk[],
  saved: SavedInput,
): Promise<PendingApproval> {
  const memorable = asks.filter(({ rememberAs }) => rememberAs !== undefined);
  return {
    approvalId: newApprovalId(run.record.run.id),
    reason: asks.flatMap(({ ask, confines }, i) => (i === 0 || confines ? ask : [])).join(" "),
    asks: asks.map(({ hook, ask }) => ({ hook, reason: ask })),
    by: asks.every(({ by }) => by === "user") ? "user" : undefined,
    ...(memorable.length > 0 && {
      rememberAs: [...new Set(memorable.map(({ rememberAs }) => rememberAs))].join(", "),
      askKeys: await Promise.all(memorable.map(keyOf)),
    }),
    ...saved,
  };
}

/** Stores a decision that is to be remembered. After an edit, it holds only for what the new input has `raised` too. */
export async function remember(run: ActiveRun, approval: PendingApproval, raised: readonly HookAsk[]): Promise<void> {
  const { decision, askKeys = [] } = approval;
  const stillAsked = decision?.edited ? await Promise.all(raised.map(keyOf)) : askKeys;
  const memory = rememberedIn(run);
  for (const key of askKeys.filter((one) => stillAsked.includes(one))) {
    if (memory[key] !== "approver") memory[key] = decision?.isSelf ? "user" : "approver";
  }
  await run.saveThreadState();
}

function noteOf(action: Note["action"], hook: string | null, { name }: StepCall, occasion: string): Note {
  return { action, hook, point: "beforeTool", enforced: true, tool: name, occasion };
}

/** The random end of an approval's id. The rest names its run. */
const occasionOf = (approvalId: string): string => approvalId.slice(approvalId.lastIndexOf("_") + 1);

/** Logs the asks of an approval that has just been published, with the reason `shown` if it was. */
export function logAsked({ core }: ActiveRun, call: StepCall, approval: PendingApproval, shown?: string): void {
  for (const { hook, reason } of approval.asks ?? []) {
    const note = noteOf("ask", hook, call, occasionOf(approval.approvalId));
    if (shown !== undefined && !approval.reason.includes(reason)) core.audit.addRaw(note, reason);
    // If a hook has changed the whole, no part of it is stored as it was.
    else core.audit.add(note, shown === approval.reason ? reason : shown);
  }
}

/** Logs the asks of a call that was denied because nobody could be asked. */
export function logUnasked({ core }: ActiveRun, call: StepCall, asks: readonly HookAsk[]): void {
  for (const { hook, ask } of asks) core.audit.addRaw(noteOf("ask", hook, call, call.callId), ask);
}

export function logRemembered({ core }: ActiveRun, call: StepCall, asks: readonly HookAsk[]): void {
  for (const { hook } of asks)
    core.audit.add(noteOf("approve", hook, call, call.callId), "It was approved for the thread.");
}

export function logDecision(
  { audit }: RunCore,
  call: StepCall,
  { approvalId, decision, by, reason }: DecisionRecord,
): void {
  const hook = call.approval?.asks?.[0]?.hook ?? null;
  audit.add({ ...noteOf(decision, hook, call, occasionOf(approvalId)), by }, reason ?? undefined);
}
