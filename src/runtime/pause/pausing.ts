import type { RunHooks } from "../../hooks/run-hooks.ts";
import { StoreError } from "../../store/store.ts";
import { messageOf } from "../../util/thrown.ts";
import type { Waits } from "../calls/calls.ts";
import type { Exit } from "../exit/exit.ts";
import type { RunState } from "../run/state.ts";
import type { Services } from "../services.ts";

/** What a paused run's record has that no other does. */
export interface Pause {
  waits: Waits;
  sealed: string;
  expiresAt: number;
  /** The text of the open step, unless that is being withheld. */
  output: string;
}

export interface PauseParts {
  state: RunState;
  hooks: RunHooks;
  exit: Pick<Exit, "answer" | "draft">;
}

/** Seals all that a run needs in order to go on, on this instance or another. A withheld draft stays under the seal. */
export async function pause(
  { sealer, limits }: Pick<Services, "sealer" | "limits">,
  { state, hooks, exit: { answer, draft } }: PauseParts,
  waits: Waits,
): Promise<Pause> {
  const pausedAt = Date.now();
  const saved: RunState = { ...state, hookStates: hooks.saveStates(), draft, pausedAt };
  try {
    const sealed = await sealer.seal(hooks.context.runId, JSON.stringify(saved));
    return { waits, sealed, expiresAt: pausedAt + limits.approvalMs, output: draft ? "" : answer };
  } catch (error) {
    throw new StoreError(messageOf(error));
  }
}
