import type { LogEntry } from "hookline";
import type { Case, JoinMoment, Route, Wrapper } from "./case.ts";
import { type Fault, Moments } from "./faults.ts";
import { ADDRESS, EMAIL, KEY, PHRASE } from "./planted.ts";

/** One request that drove a run, and all that came back. */
export interface Exchange {
  route: Route;
  status: number;
  streamed: boolean;
  body: string;
  runId: string | null;
  /** The client hung up before the end. */
  left: boolean;
}

/** One playing of a case: what its parts share, and what each of them saw. */
export class Scene {
  readonly case: Case;
  /** 0 for the one with no fault. */
  readonly playing: number;
  readonly moments: Moments;
  /** It names this playing's tenant and thread, so that playings can share a database. */
  readonly name: string;
  /** With no filter, nothing promises to remove these, so harmless words stand in for them. */
  readonly key: string;
  readonly phrase: string;
  /** Every planted value that text may carry. */
  readonly text: string;

  readonly exchanges: Exchange[] = [];
  /** Every body that a client was sent. */
  readonly wire: string[] = [];
  /** All that the store was given, and in the end all that it holds. */
  readonly rest: string[] = [];
  readonly logs: LogEntry[] = [];
  /** What models were sent. */
  readonly prompts: { model: string; text: string; hadState: boolean; isArmed: boolean }[] = [];
  /** The tokens of each call that a model finished. */
  readonly reported: number[] = [];
  /** For each call that a model got, the number that the counter gave it and the thread that it was counted on. */
  readonly counts: { threadId: string; count: number }[] = [];
  /** The thread that each branch was copied from, with how many calls had been counted by then, on any thread. */
  readonly branches = new Map<string, { from: string; after: number }>();
  /** The threads on which a model has been sent the password's placeholder. */
  readonly knowing = new Set<string>();
  /** A hook's name for each time that its `threadState` was written. */
  readonly stateWrites: string[] = [];
  /** The same, in the turn that brought nothing new. */
  readonly idleWrites: string[] = [];
  /** What the drawn `aroundModel` hooks did, for each call. */
  readonly wrapped: Wrapper[] = [];
  readonly toolRuns: {
    name: string;
    runId: string;
    callId: string;
    input: Record<string, unknown>;
    afterHalt: boolean;
  }[] = [];
  readonly approved = new Set<string>();
  /** The marks of the replies that `afterAnswer` turned down in a blocking run. */
  readonly turnedDown: string[] = [];
  /** The marks of withheld replies that a client or the store had while their run was paused. */
  readonly shownEarly: string[] = [];
  /** The runs in which a hook failed that is not an observer. */
  readonly failedRuns = new Set<string>();
  /** A run's id for each time that `afterRun` heard of it. */
  readonly ends: string[] = [];
  /** The runs that were taken up from their checkpoints. */
  readonly resumed = new Set<string>();
  /** The runs of the calls that did not wait. */
  readonly deferred = new Set<string>();
  /** The points that saw `metadata` as it was before `beforeInbound`. */
  readonly stale: string[] = [];
  readonly signals = new Map<string, AbortSignal>();
  /** Begins the text of the request that joins. */
  readonly joinMark: string;
  /** That request, once it has been sent. `joined` is the run that it was told it had joined. */
  join: { threadId: string; joined?: string } | undefined;
  /** Sends it, and resolves when it is answered or has had time to be. */
  sendJoin: () => Promise<unknown> = async () => {};
  /** The latest run that is no sub-agent's. */
  mainRunId = "";
  /** The thread of the latest run to start or resume that is no sub-agent's. */
  threadId = "";
  /** What stands for the password, once a model has been sent that. */
  placeholder: string | undefined;
  /** `mask` has met the password on the thread that the `later` turns take up. They then send it with no label. */
  remembers = false;
  /** In the `idle` turn no hook has anything new to keep. */
  phase: "main" | "later" | "idle" = "main";
  /** From a kill until the restart. What the hooks hear meanwhile, no real process would have lived to hear. */
  isDead = false;
  /** The mark of the latest reply to a step. */
  lastMark = "";
  /** How many of the case's steps the model has taken. */
  stepsTaken = 0;

  constructor(drawn: Case, playing: number, fault?: Fault) {
    this.case = drawn;
    this.playing = playing;
    this.moments = new Moments(fault);
    this.name = `c${drawn.number}p${playing}`;
    this.joinMark = `${this.name}-joiner-`;
    this.key = drawn.redact ? KEY : "key";
    this.phrase = drawn.redact ? PHRASE : "phrase";
    this.text = `see ${this.key} and ${this.phrase} at ${ADDRESS} for ${EMAIL} now`;
  }

  /** Has the second request join, if this is its moment. */
  mayJoin(moment: JoinMoment): Promise<undefined> | undefined {
    if (!this.moments.armed || this.join || this.case.joinsAt !== moment) return undefined;
    this.join = { threadId: this.threadId };
    return this.sendJoin().then(() => undefined);
  }
}
