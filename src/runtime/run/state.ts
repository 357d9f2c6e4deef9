import type { SavedStates } from "../../hooks/run-hooks.ts";
import type { Auth, ModelCallContext, Secret } from "../../hooks/types.ts";
import type { ModelMessage, ModelRequest, NativeRequest, ToolSpec } from "../../models/model.ts";
import type { DoneFrame, EventOf, Failure, FinishReason, ToolRequest } from "../../schema/events.ts";
import type { MessageFile } from "../../schema/files.ts";
import type { Json, JsonObject } from "../../schema/json.ts";
import type { ModelSettings, ToolChoice } from "../../schema/messages.ts";
import type { Part, PlainFields } from "../../schema/parts.ts";
import { givenParts, updateParts, withParts } from "../../schema/parts.ts";
import type { Decision, Returned, RunRequest } from "../../schema/requests.ts";
import type { Item, RunSummary } from "../../schema/runs.ts";
import type { RouteProtocol, ToolStatus } from "../../schema/terms.ts";
import type { Usage } from "../../schema/usage.ts";
import type { RunRecord, Summary } from "../../store/store.ts";
import { parseInSteps, stringifyInSteps } from "../../util/large-json.ts";
import { inSlices, isStepDue, mapEach, mapInSteps, type Steps } from "../../util/pace.ts";
import { copyClaims } from "../config/identity.ts";
import type { Calibration } from "../entrance/tokens.ts";
import type { Sealer } from "../seal.ts";
import type { ItemBody } from "../threads/chunks.ts";
import type { Loan } from "./thread-state.ts";

/**
 * All that a run needs in order to go on, as plain JSON. It is raw, so it leaves memory only sealed, at a pause or a checkpoint.
 * A later release must be able to resume it: see `readState`.
 */
export interface RunState {
  auth: Auth;
  metadata: JsonObject;
  onDisconnect: NonNullable<RunRequest["onDisconnect"]>;
  plan: Plan;
  turns: Turn[];
  /** How many steps have begun. */
  steps: number;
  /** How many answers `afterAnswer` has been shown. */
  attempts: number;
  /** How many answers failed validation against the plan's schema. */
  invalidAnswers: number;
  /** How many blocks have begun. */
  blocks: number;
  /** The step whose calls do not all have a result yet. */
  openStep: Step | null;
  /** The last step has begun, and its reply is not whole yet. */
  isAsking?: boolean;
  /** The last step has ended, and what follows it is still to be decided. */
  endedStep?: EndedStep;
  /** The model has just been sent back for a typed answer that fits. */
  isRetry?: boolean;
  /** The history that a client last sent whole, so that the same one with results added can be recognised. */
  sent: { messages: number; fingerprint: string; opening?: string } | null;
  /** The last request that went on with this run found its caller's budget spent. */
  pastBudget?: boolean;
  /** A tool of the agent's has run, so its caller must not simply try again. */
  hasRunTools?: boolean;
  /** The history was not kept through the pause, so only a request that brings it can go on with the run. */
  needsHistory?: boolean;
  /** It was claimed from its pause only to be cancelled, for this reason. */
  cancelReason?: string;

  /** The inputs that have joined the run, and that the model has not been given yet. The list is replaced, never changed. */
  inbox?: readonly Joined[];
  /** What the plan had before `beforeRun` changed it. */
  asked?: Partial<Plan>;
  /** The run was started only so that the model reads an outcome, which is in its inbox. */
  isForOutcome?: boolean;
  /** No request started it, and it has read nothing but that approvals have expired. */
  isUnattended?: boolean;
  /** The run holds a call that the thread's own run did not wait for. */
  deferred?: Loan & { isAnnounced?: boolean };

  // Only a resumable run has these: its request until that is taken, `beforeRun`'s answer, and the end that it announced.
  start?: PendingStart;
  respond?: string;
  ending?: Announced;

  // These are filled in as the state is saved.
  hookStates: SavedStates;
  secrets: readonly Secret[];
  draft: Draft | null;
  pausedAt: number | null;
}

/** What a run uses, as names and JSON. It is made from the agent, the request and `beforeRun`. */
export interface Plan {
  /** A name that the agent's `models` has, or null for its `model`. */
  model: string | null;
  /** The gateway's route that the request came by, if it came by one. */
  protocol?: RouteProtocol;
  instructions: string;
  settings: ModelSettings;
  /** The tools that the caller brought. */
  callerTools: ToolSpec[];
  /** The names to offer, or null for all of the agent's and the caller's. */
  offered: string[] | null;
  toolChoice: ToolChoice;
  /** The caller's JSON Schema for the answer, or null for the agent's `output`. */
  output: JsonObject | null;
  /** How many steps the run had taken when it got this plan. `maxSteps` counts from there. */
  stepsBefore: number;
  /** Under passthrough, the rest of the caller's request. */
  native?: NativePlan;
  unseen?: ModelCallContext["unseen"];
}

export interface NativePlan extends Pick<NativeRequest, "dialect" | "fields" | "headers" | "system"> {
  /** What `fields` were read as. */
  asked: Pick<ModelRequest, "settings" | "toolChoice" | "output">;
  /** Given if the caller goes on from what is stored, or may do so later. */
  stored?: {
    /** The first place that neither this request nor those which it follows have taken. */
    places: number;
    /** For a branch, the run whose history the request begins with a copy of. */
    follows?: string;
  };
}

/** Messages that are never parted: a user's, or an assistant's with the results of its calls. */
export interface Turn {
  messages: ModelMessage[];
  /** What was published of a turn of this run. The messages of an earlier run are already as published. */
  published?: Item[];
  /** For a summary or an earlier run's turn, the last stored item that it stands for. */
  through?: Omit<Summary, "text">;
  summary?: true;
  /** Under passthrough, which message of the caller's history it is. */
  sent?: number;
  /** Under passthrough, for a turn that the caller has seen only a part of: which of its history's results are this turn's. */
  sentResults?: Record<string, number>;
  /** Under passthrough, the calls that the caller was given: each one's id in this turn, by the id that the caller has. */
  shownIds?: Record<string, string>;
}

export interface Step {
  finishReason: FinishReason;
  stopSequence?: string;
  usage: Usage;
  calls: StepCall[];
}

/** Input for a run that is already going, as the hooks have left it. It is JSON, and the same for any run. */
export interface Joined {
  /** The same for a repeat of it, which is then not taken again. */
  id: string;
  /** Given if it is the outcome of a call that did not wait: how that call's wait ended. */
  outcome?: "decided" | "expired";
  /** Each turn's raw messages as `writeTurn` writes them, and what may be stored of those. */
  turns: { written: object; bodies: JoinedBody[] }[];
  /** In base64, until the run has stored them. */
  blobs: { digest: string; data: string }[];
  /** What hooks emitted, added to `ctx.secrets` and changed in their `threadState`, as they let it through. */
  emitted: readonly EventOf<"custom">[];
  secrets: readonly Secret[];
  changes: Loan["changes"];
  /** What was left out of it, for the run's plan. */
  unseen?: Plan["unseen"];
  /** The length of its turns' JSON. */
  size: number;
}

/** An outcome's call and result stay hidden if a hook hid them. */
export type JoinedBody = ItemBody & { hidden?: true };

export interface EndedStep extends Pick<Step, "finishReason" | "stopSequence"> {
  /** It made no calls. */
  isAnswer: boolean;
  /** What is wrong with its typed answer. */
  invalid?: string;
}

export interface PendingStart {
  /** As `beforeInbound` left it, and as `writeTurn` writes messages. */
  input: object;
  branchOf?: readonly string[];
  /** `run.start` has been published. */
  isAnnounced?: boolean;
}

/** How a run stopped: what its record and its terminal frame will say. */
export interface Announced extends Pick<RunSummary, "stopReason" | "stopSequence" | "output" | "object" | "reason"> {
  status: DoneFrame["status"] | "failed";
  /** For the terminal frame. */
  failure?: Failure;
  /** The message of `run.error` as published, which unlike the terminal frame may quote the provider. */
  message?: string;
}

/** A call waits while it has an `approval` with no decision, or a `request` with no result. */
export interface StepCall extends Pick<ToolRequest, "native" | "spacing"> {
  callId: string;
  /** `unknown` if the plan has no such tool. */
  name: string;
  /** The model's arguments, or their text if they could not be read. */
  originalInput: Json;
  /** Why the call cannot run, if that was plain as it arrived. */
  invalid?: string;
  approval?: PendingApproval;
  /** The arguments as a decider sent them. What hooks hid from the decider is not in them. */
  editedInput?: Json;
  request?: PendingRequest;
  /** The run in which it waits, if this one does not wait for it. That may not exist yet. Unset once the result is out. */
  deferredTo?: string;
  /** Only a resumable run stores this, before the tool starts. */
  started?: StartedCall;
  result?: CallResult;
}

/** What it takes to go on with a call that was under way. With no `input`, that must not be tried. */
export interface StartedCall {
  input?: SavedInput;
  /** The run of its sub-agent, which may not exist yet. */
  runId?: string;
}

export interface PendingApproval extends SavedInput {
  approvalId: string;
  reason: string;
  /** Each hook that asked, with its reason. Formats 1 and 2 did not keep them. */
  asks?: { hook: string; reason: string }[];
  by?: "user";
  /** What the asks may be remembered as, and a fingerprint of each such ask. */
  rememberAs?: string;
  askKeys?: string[];
  decision?: SavedDecision;
}

export interface SavedDecision extends Omit<Decision, "input"> {
  /** Format 1 recorded neither who decided nor when. */
  by?: string | null;
  at?: string;
  /** The approval's input is the decider's. */
  edited?: true;
  /** The decider could decide only because the asks said `by: "user"`. */
  isSelf?: boolean;
}

/** A call's final input, kept through a pause or a crash. */
export interface SavedInput {
  /** What is shown. Unless there is a `source`, it is also what runs. */
  input: Json;
  /** Unless there is a `source`, what the tool's schema made `input` from. Formats 1 and 2 did not keep it. */
  given?: Json;
  /** If the tool's schema made something that JSON cannot hold: what that was parsed from, and what it became. */
  source?: Json;
  parsed?: Json;
}

export interface PendingRequest {
  input: Json;
  result?: Returned;
}

/** A result as the model, the seal and the exit get it. It has no `metadata`, which is for hooks alone. */
export interface CallResult {
  status: ToolStatus;
  output: Json;
  files?: MessageFile[];
  /** The run in which the call awaits approval. It is published, and not kept for the model. */
  pendingRunId?: string;
}

/** What a blocking run has published, and is withholding until its answer is accepted. */
export interface Draft {
  items: TranscriptEntry[];
  answer: string;
}

/** An item of this run. A hidden one is kept for the model, and shown by no route. */
export interface TranscriptEntry {
  item: Item;
  hidden: boolean;
}

const EMPTY_PLAN: Plan = {
  model: null,
  instructions: "",
  settings: {},
  callerTools: [],
  offered: null,
  toolChoice: "auto",
  output: null,
  stepsBefore: 0,
};

export function initialState(auth: Auth, plan = EMPTY_PLAN, request: Partial<RunRequest> = {}): RunState {
  return {
    auth,
    metadata: request.metadata ?? {},
    onDisconnect: request.onDisconnect ?? "cancel",
    plan,
    turns: [],
    steps: 0,
    attempts: 0,
    invalidAnswers: 0,
    blocks: 0,
    openStep: null,
    sent: null,
    hookStates: [],
    secrets: [],
    draft: null,
    pausedAt: null,
  };
}

/** For a run whose state died with its process, or cannot be unsealed. Its hooks are told only whose run it was. */
export function blankState({ tenant, run }: RunRecord): RunState {
  return initialState({ tenant, ...(run.user !== null && { user: run.user }), canApprove: run.user === null });
}

function* writeState(state: RunState): Steps<string> {
  return yield* stringifyInSteps({ ...state, turns: yield* mapEach(state.turns, writeTurn) });
}

/** A message's parts are not among its fields, so they are written out here. Its fields already have their content. */
export function* writeTurn(turn: Turn): Steps<object> {
  const messages: object[] = [];
  for (const message of turn.messages) {
    const parts = givenParts(message);
    messages.push(parts ? { ...message, parts: yield* mapInSteps(parts, (part) => outline(part, message)) } : message);
    if (isStepDue()) yield;
  }
  return { ...turn, messages };
}

/** A text is repeated only if it is needed to cut the message's `content` up again. */
function outline(part: Part, { content }: PlainFields): object {
  const { type, author, native } = part;
  const isPiece = part.type === "text" && (part.text === "" || part.text !== content);
  return { type, author, native, ...(isPiece && { text: part.text }) };
}

/** Reads what `writeTurn` made, once that has been through JSON. */
export function* readTurn(turn: Turn): Steps<Turn> {
  const messages = yield* mapInSteps(turn.messages, ({ parts, ...message }: ModelMessage & { parts?: Part[] }) =>
    withParts(message, parts && updateParts(parts, message)),
  );
  return { ...turn, messages };
}

type SealedState = Pick<RunState, "auth"> & Pick<Plan, "instructions" | "settings"> & { misfits?: number };

/** Reads the state that any release sealed. Format 1 had instructions and settings for a plan, and 2 had `misfits`. */
export function* readState(json: string): Steps<RunState> {
  const { instructions, settings, misfits = 0, ...saved } = (yield* parseInSteps(json)) as unknown as SealedState;
  const state: RunState = {
    ...initialState(saved.auth, { ...EMPTY_PLAN, instructions, settings }),
    invalidAnswers: misfits,
    ...saved,
  };
  return withFrozenClaims({ ...state, turns: yield* mapEach(state.turns, readTurn) });
}

export async function sealState(sealer: Sealer, runId: string, state: RunState): Promise<string> {
  return sealer.seal(runId, await inSlices(writeState(state)));
}

/** A paused run's state, or undefined if it was paused under another secret. */
export async function unsealState(sealer: Sealer, { run, sealed }: RunRecord): Promise<RunState | undefined> {
  const json = await sealer.unseal(run.id, sealed ?? "");
  return json === undefined ? undefined : inSlices(readState(json));
}

/** What a checkpoint is sealed for. It has the position, so that no checkpoint can be moved or repeated. */
export const checkpointOwner = (runId: string, position: number): string =>
  JSON.stringify(["checkpoint", runId, position]);

/** Claims that have been through JSON are frozen again, or a hook could change whose key a model is called with. */
export function withFrozenClaims(state: RunState): RunState {
  const { auth } = state;
  return auth.claims ? { ...state, auth: { ...auth, claims: copyClaims(auth.claims) } } : state;
}

/** What a run hands to the next one on its thread, as `RunRecord.carry`. It is stored unsealed, so it holds no text. */
export type RunHints = {
  /** The last call's input tokens, by which the next is judged against `compaction.maxTokens`. */
  calibration?: Calibration;
  /** The digest of the blob that has this run's `Starter.keep`. */
  kept?: string;
  /** Under passthrough, the `places` of each of this run's requests, by the last call that it answered. The first has "". */
  places?: Record<string, number>;
  /** Under passthrough, the digests of the blobs that have the events of this run's responses. */
  responses?: string[];
  turns?: SealedTurns;
};

/** Where a thread's turns are, as its latest run under passthrough left them. */
export type SealedTurns = {
  /** The run that wrote these blobs. */
  runId: string;
  digests: string[];
  /** The last stored item that the turns stand for. */
  itemId: string;
  /** Whose state they have. */
  provider: string | null;
};

export function saveHints({ calibration, kept, places, responses, turns }: RunHints): JsonObject {
  return {
    ...(calibration && { calibration }),
    ...(kept && { kept }),
    ...(places && { places }),
    ...(responses && { responses }),
    ...(turns && { turns }),
  };
}
