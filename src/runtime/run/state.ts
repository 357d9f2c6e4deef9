import type { SavedStates } from "../../hooks/run-hooks.ts";
import type { Auth } from "../../hooks/types.ts";
import type { ModelMessage } from "../../models/model.ts";
import type { FinishReason } from "../../schema/events.ts";
import type { Json, JsonObject } from "../../schema/json.ts";
import type { ModelSettings } from "../../schema/messages.ts";
import type { Decision, RunRequest } from "../../schema/requests.ts";
import type { Item } from "../../schema/runs.ts";
import type { ToolStatus } from "../../schema/terms.ts";
import type { Usage } from "../../schema/usage.ts";

/**
 * All that a run needs in order to go on, as plain JSON. It is raw, so it leaves memory only sealed, at a pause.
 * A later release must be able to resume it: add fields, and never rename them.
 */
export interface RunState {
  auth: Auth;
  metadata: JsonObject;
  onDisconnect: NonNullable<RunRequest["onDisconnect"]>;
  instructions: string;
  settings: ModelSettings;
  turns: Turn[];
  /** How many steps have begun. */
  steps: number;
  /** How many answers `afterAnswer` has been shown. */
  attempts: number;
  /** How many blocks have begun. */
  blocks: number;
  /** The step whose calls do not all have a result yet. */
  openStep: Step | null;
  /** Filled in at a pause. */
  hookStates: SavedStates;
}

/** Messages that are never parted: a user's, or an assistant's with the results of its calls. */
export interface Turn {
  messages: ModelMessage[];
  /** What was published of a turn of this run. The messages of an earlier run are already as published. */
  published?: Item[];
  summary?: true;
}

export interface Step {
  finishReason: FinishReason;
  usage: Usage;
  calls: Call[];
}

export interface Call {
  callId: string;
  /** `unknown` if the agent has no such tool. */
  name: string;
  /** The model's arguments, or their text if they were not JSON. */
  originalInput: Json;
  /** Why the call cannot run, if that was plain as it arrived. */
  invalid?: string;
  approval?: PendingApproval;
  result?: CallResult;
}

export interface PendingApproval {
  approvalId: string;
  reason: string;
  /** The final input, as it will run. */
  input: Json;
  /** If the tool's schema turns its input into something that JSON cannot hold, what that is parsed from. */
  source?: Json;
  decision?: Decision;
}

/** Has no `metadata`: this is the type that reaches the model, the seal and the exit. */
export interface CallResult {
  status: ToolStatus;
  output: Json;
}

export function initialState(auth: Auth, request: Pick<RunRequest, "metadata" | "onDisconnect"> = {}): RunState {
  return {
    auth,
    metadata: request.metadata ?? {},
    onDisconnect: request.onDisconnect ?? "cancel",
    instructions: "",
    settings: {},
    turns: [],
    steps: 0,
    attempts: 0,
    blocks: 0,
    openStep: null,
    hookStates: [],
  };
}
