import { REMEMBERED } from "../../hooks/hook-set.ts";
import type { Ask } from "../../hooks/types.ts";
import { newApprovalId } from "../../schema/ids.ts";
import { fingerprint } from "../../util/digest.ts";
import type { ActiveRun } from "../run/run.ts";
import type { PendingApproval, SavedInput } from "../run/state.ts";

// What hooks ask about a call: which asks a thread has had answered for good, and the approval that the rest make.

export interface HookAsk extends Ask {
  hook: string;
}

/** Past this many in a thread, the oldest is asked about again. */
const MAX_REMEMBERED = 1000;

/** A user who could approve only because the ask said `by: "user"` has answered only the asks that say so. */
type Authority = "user" | "approver";

const keyOf = ({ hook, rememberAs }: HookAsk): Promise<string> => fingerprint([hook, rememberAs]);

/** It is trimmed as it is read, since a call that waited in a run of its own can only add to it. */
function memoryOf({ core }: ActiveRun): Record<string, Authority> {
  const memory = core.threadState.reserved(REMEMBERED);
  for (const key of Object.keys(memory).slice(0, -MAX_REMEMBERED)) delete memory[key];
  return memory as Record<string, Authority>;
}

/** The asks that no remembered decision answers. */
export async function openAsks(run: ActiveRun, asks: readonly HookAsk[]): Promise<HookAsk[]> {
  const open: HookAsk[] = [];
  // Only a thread's owner decides as a mere user, and not for an admin's run in that thread.
  const isOwners = run.record.run.user === run.record.owner;
  for (const ask of asks) {
    const authority = ask.rememberAs === undefined ? undefined : memoryOf(run)[await keyOf(ask)];
    if (authority !== "approver" && !(authority === "user" && ask.by === "user" && isOwners)) open.push(ask);
  }
  return open;
}

/** The first ask gives the reason, and the user may decide only if every ask allows it. */
export async function approvalFor(
  run: ActiveRun,
  asks: readonly HookAsk[],
  saved: SavedInput,
): Promise<PendingApproval> {
  const memorable = asks.filter(({ rememberAs }) => rememberAs !== undefined);
  return {
    approvalId: newApprovalId(run.record.run.id),
    reason: (asks[0] as HookAsk).ask,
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
  const memory = memoryOf(run);
  for (const key of askKeys.filter((one) => stillAsked.includes(one))) {
    if (memory[key] !== "approver") memory[key] = decision?.isSelf ? "user" : "approver";
  }
  await run.saveThreadState();
}
