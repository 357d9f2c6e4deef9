import { isDeepStrictEqual } from "node:util";
import type { Run } from "hookline";
import { foldFrames, madeItems, repeatedSteps } from "../support/fold.ts";
import { MADE_UP } from "./around-model.ts";
import { LOSSES } from "./faults.ts";
import { EMAIL, found, PASSWORD, TRACES } from "./planted.ts";
import { framesOf, PROTOCOLS } from "./routes.ts";
import type { Exchange, Scene } from "./scene.ts";
import type { Survey } from "./survey.ts";

/** Gives a line for each breach. */
type Invariant = (scene: Scene, survey: Survey) => string[];

const unless = (holds: unknown, breach: string) => (holds ? [] : [breach]);
const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);

/** How a placeholder begins, in any of its spellings. */
const PLACEHOLDERS = ["EMAIL_", "SECRET_", "GITHUB_TOKEN_"].flatMap((name) => [name, name.toLowerCase()]);
const MASKED = [TRACES.email, TRACES.password, TRACES.token, TRACES.key].flat();

const unpublished = ({ turnedDown, case: { redact } }: Scene) =>
  [
    TRACES.key,
    TRACES.phrase,
    TRACES.private,
    PLACEHOLDERS,
    turnedDown,
    ...(redact ? [TRACES.password, TRACES.token] : []),
  ].flat();

const wasKilled = ({ moments }: Scene) => moments.struck && moments.fault?.kind === "kill";
const struckBy = ({ moments }: Scene, kinds: string[]) => moments.struck && kinds.includes(moments.fault!.kind);
const mayHaveResumed = (scene: Scene) => scene.case.resume && struckBy(scene, LOSSES);
const marksIn = (value: unknown): string[] => JSON.stringify(value).match(/c\d+p\d+-reply\d+-/g) ?? [];

/** Whether a run was resumable from its start, or has been since a decision. */
function isResumable({ case: { resume, route, job, onDisconnect, steps } }: Scene, { decisions }: Run): boolean {
  if (route === "native") return resume && (decisions.length > 0 || job || onDisconnect === "continue");
  // A client that sends its history again with a result takes the run back, and nobody else can come for it.
  return resume && decisions.length > 0 && !steps.flat().includes("locate");
}

const tokensOf = ({ inputTokens, outputTokens }: { inputTokens?: number; outputTokens?: number }) =>
  inputTokens! + outputTokens!;

export const INVARIANTS: Record<string, Invariant> = {
  "no secret on the wire": (scene) => found(scene.wire, unpublished(scene)),
  "no secret at rest": (scene) => found(scene.rest, unpublished(scene)),
  "no secret in the log": (scene) => found([JSON.stringify(scene.logs)], unpublished(scene)),
  "nothing hidden reaches a model": ({ prompts, case: { hide, mask } }) => [
    ...found(
      prompts.map(({ text }) => text),
      [TRACES.private, hide ? TRACES.address : [], mask ? MASKED : []].flat(),
    ),
    ...prompts.flatMap(({ model, hadState }) => unless(!hadState, `${model} got another provider's state`)),
  ],
  "a draft is withheld through a pause": ({ shownEarly }) => shownEarly,
  "every point sees the current context": ({ stale }) => stale,

  "one terminal frame": (scene, { runs }) => {
    // A server that hands a run over ends its stream with none, so that the client reconnects.
    const wasHandedOver = ({ runId }: Exchange) => struckBy(scene, ["shutdown"]) && scene.resumed.has(runId!);
    const exchanges = scene.exchanges.filter(
      (each) => !wasHandedOver(each) || framesOf(each.body).some(PROTOCOLS[each.route].isTerminal),
    );
    const replays = runs.flatMap(({ replay }) => (replay === undefined ? [] : [{ route: "native", body: replay }]));
    return [...exchanges.filter(({ streamed, left }) => streamed && !left), ...replays].flatMap(({ route, body }) => {
      const frames = framesOf(body);
      return unless(frames.findIndex(PROTOCOLS[route].isTerminal) === Math.max(0, frames.length - 1), body.slice(-600));
    });
  },
  "a replay ends as its run did": (_, { runs }) =>
    runs.flatMap(({ run, replay }) => {
      const last = framesOf(replay ?? "").at(-1);
      return unless(!last || (last.status ?? "failed") === run.status, `${run.status}: ${JSON.stringify(last)}`);
    }),
  "what was sent is stored": ({ exchanges }, { runs }) =>
    exchanges.flatMap(({ route, body, runId }) => {
      const replay = runs.find(({ run }) => run.id === runId)?.replay ?? "";
      const sent = route === "native" ? (body.match(/^id: .*\n.*\n.*\n/gm) ?? []) : [];
      // A pause that is over is not replayed, and a store that has failed cannot store that it has.
      return sent.filter((frame) => !replay.includes(frame) && !/"status":"paused"|"code":"store_error"/.test(frame));
    }),
  "items equal frames": (_, { runs }) =>
    runs.flatMap(({ run, replay }) => {
      const both = [madeItems(run), foldFrames(framesOf(replay ?? ""))];
      return unless(replay === undefined || isDeepStrictEqual(both[0], both[1]), JSON.stringify(both));
    }),

  "a resumable run outlives its process and its store": (scene, { runs }) =>
    runs.flatMap(({ run }) =>
      unless(!(run.error && struckBy(scene, LOSSES) && isResumable(scene, run)), JSON.stringify(run.error)),
    ),
  "a finished reply is not asked for again": ({ toolRuns, case: { suppress } }, { runs }) => [
    ...runs.flatMap(({ replay }) => repeatedSteps(framesOf(replay ?? "")).map((step) => `step ${step}: ${replay}`)),
    ...(suppress.includes("tool.call") ? [] : toolRuns).flatMap(({ runId, callId }) => {
      const { run } = runs.find(({ run }) => run.id === runId)!;
      const calls = run.items.filter((item) => item.type === "tool_call" && item.callId === callId);
      return unless(calls.length === 1 || run.error, `${callId} ran, and is in ${calls.length} items`);
    }),
  ],
  "no item is stored twice": (_, { runs }) =>
    runs.flatMap(({ run: { items } }) =>
      unless(new Set(items.map(({ id }) => id)).size === items.length, JSON.stringify(items)),
    ),
  "a discarded block is in no item, output or history": ({ prompts }, { runs }) =>
    runs.flatMap(({ replay }) => {
      const frames = framesOf(replay ?? "");
      const discarded = frames.flatMap((frame) => frame.discarded ?? []);
      // A typed answer is published again from a reply that was whole.
      const kept = marksIn(foldFrames(frames));
      const cut = marksIn(frames.filter(({ id }) => discarded.includes(id))).filter((mark) => !kept.includes(mark));
      return found([...prompts.map(({ text }) => text), JSON.stringify(runs.map(({ run }) => run))], cut);
    }),

  "no tool runs twice, unless it is idempotent and was cut": (scene) =>
    [...Map.groupBy(scene.toolRuns, ({ callId }) => callId).values()].flatMap((same) => {
      const mayRepeat = mayHaveResumed(scene) && scene.case.idempotent.includes(same[0]!.name);
      return unless(same.length <= (mayRepeat ? 2 : 1), JSON.stringify(same));
    }),
  "no tool starts after a halt": ({ toolRuns }) => toolRuns.flatMap(({ name, afterHalt }) => unless(!afterHalt, name)),
  "no tool runs without leave": ({ toolRuns, approved }) =>
    toolRuns.flatMap(({ name, callId }) => unless(name !== "wipe" && (name !== "pay" || approved.has(callId)), name)),
  "a tool gets its exact input": ({ toolRuns, key, phrase }) =>
    toolRuns.flatMap(({ input }) => {
      const exact = {
        note: `${key} or ${phrase} to ${EMAIL}`,
        ...("word" in input && { word: PASSWORD }),
        limit: Number.POSITIVE_INFINITY,
      };
      return unless(isDeepStrictEqual(input, exact), JSON.stringify(input));
    }),

  "a hook's failure fails its run": ({ failedRuns }, { runs }) =>
    runs.flatMap(({ run }) => unless(!failedRuns.has(run.id) || run.status === "failed", `${run.id} is ${run.status}`)),
  "nothing fails but by the fault": ({ moments, exchanges, wire }, { runs }) => [
    ...found(wire, ["internal_error", "the server failed"]),
    ...(moments.struck ? [] : exchanges).flatMap(({ status, body }) =>
      unless(status < 300 || body.includes("approval_required"), `${status} ${body}`),
    ),
    ...(moments.struck ? [] : runs).flatMap(({ run }) => unless(!run.error, JSON.stringify(run.error))),
  ],
  "afterRun hears once of each run": (scene, { runs }) =>
    runs.flatMap(({ run }) => {
      const times = scene.ends.filter((id) => id === run.id).length;
      // It hears before the end is stored. If a kill comes between the two, the next process finds the run unfinished.
      const isEndedAgain = wasKilled(scene) && run.error?.code === "interrupted";
      const isHeardAgain = times === 2 && (isEndedAgain || scene.resumed.has(run.id));
      return unless(
        times === 1 || isHeardAgain,
        `${times} times of a run that is ${run.status}: ${run.error?.message}`,
      );
    }),
  "the thread takes a new run": (_, { followUps }) =>
    followUps.flatMap(({ body }) => unless(JSON.parse(body).status === "completed", body)),
  "another user finds nothing": (_, { runs }) =>
    runs.flatMap(({ stranger }) => unless(stranger === 404, `${stranger}`)),

  "the ledger has each call and run once": (scene, { ledger, runs }) => {
    const { reported } = scene;
    const tokens = sum(ledger.map((row) => tokensOf(row) - (row.estimatedTokens ?? 0)));
    const counted = sum(ledger.map((row) => row.runs!));
    return [
      // What a killed process had not yet written is lost.
      ...unless(
        wasKilled(scene) ? tokens <= sum(reported) : tokens === sum(reported),
        `${tokens} tokens, where the models reported ${reported.join(" + ")}`,
      ),
      ...unless(counted === runs.length, `${counted} runs of ${runs.length}`),
    ];
  },
  "no usage is a hook's own": ({ wire }) => found(wire, [String(MADE_UP.inputTokens)]),
  "the runs' usage is the ledger's": (scene, { ledger, runs }) => {
    const used = sum(runs.map(({ run }) => (run.parentRunId ? 0 : tokensOf(run.usage))));
    const entered = sum(ledger.map(tokensOf));
    // A parent that died for good has not added its sub-agents' tokens.
    const hasDied = wasKilled(scene) && runs.some(({ run }) => run.error);
    return unless(hasDied || used === entered, `${used} tokens in runs, and ${entered} in the ledger`);
  },

  "threadState counts every model call": ({ counts, branches, moments }) =>
    [...Map.groupBy(counts, ({ threadId }) => threadId)].flatMap(([threadId, calls]) => {
      const branch = branches.get(threadId);
      const inherited = counts.slice(0, branch?.after ?? 0).filter((call) => call.threadId === branch?.from);
      // Sub-agents that run at once may reach their models out of turn.
      const own = calls.map(({ count }) => count).sort((a, b) => a - b);
      const numbers = [Math.max(0, ...inherited.map(({ count }) => count)), ...own];
      // A fault may stop a call that has been counted, which leaves a gap. No number may come twice even then.
      const steps = own.map((count, i) => count - numbers[i]!);
      return unless(
        steps.every((step) => step === 1 || (step > 1 && moments.struck)),
        `${threadId}: ${numbers}`,
      );
    }),
  "threadState is written only when it changes": ({ idleWrites }) => idleWrites,
};
