import { isDeepStrictEqual } from "node:util";
import type { Run } from "hookline";
import { isJoinedItem } from "../../src/schema/ids.ts";
import { disagreements } from "../support/audit.ts";
import { foldFrames, madeItems, repeatedSteps } from "../support/fold.ts";
import { MADE_UP } from "./around-model.ts";
import { LOSSES } from "./faults.ts";
import { hasRebel } from "./hooks.ts";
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
const mayHaveResumed = (scene: Scene) => (scene.case.resume || scene.case.defers) && struckBy(scene, LOSSES);
const marksIn = (value: unknown): string[] => JSON.stringify(value).match(/c\d+p\d+-reply\d+-/g) ?? [];

/** A filter that fails at a text which only the audit log or the log was to have fails no run. */
const mayHaveFailedAside = ({ moments, case: { number, verdict } }: Scene) =>
  moments.fault?.place === "hook onText notice" && (hasRebel(number) || verdict === "retry");

const isDeferred = ({ parentRunId, agent }: Run) => parentRunId !== null && agent === "main";

/** Whether a run was resumable from its start, or has been since a decision. */
function isResumable({ case: { resume, route, job, onDisconnect, steps } }: Scene, run: Run): boolean {
  const { decisions } = run;
  if (isDeferred(run)) return true;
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
  "no summary is made of a draft that was turned down": ({ prompts, turnedDown }) =>
    found(
      prompts.flatMap(({ text }) => (text.startsWith('["Summarise') ? text : [])),
      turnedDown,
    ),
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
  "items equal frames": ({ moments }, { runs }) =>
    runs.flatMap(({ run, replay }) => {
      // Joined input stays in the thread, though its run has lost its hooks or was cancelled while one had the event.
      const isCut = run.error || (run.status === "cancelled" && moments.fault?.place === "hook onEvent input.joined");
      const items = run.items.filter((item) => !(isCut && isJoinedItem(item) && !replay?.includes(item.id)));
      const both = [madeItems({ ...run, items }), foldFrames(framesOf(replay ?? ""))];
      return unless(replay === undefined || isDeepStrictEqual(both[0], both[1]), JSON.stringify(both));
    }),

  "the audit log agrees with the frames": ({ case: { suppress } }, { runs, audit }) =>
    runs.flatMap(({ run, replay }) =>
      replay === undefined || suppress.length > 0 ? [] : disagreements(run, framesOf(replay), audit),
    ),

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

  "joined input is stored once, in the run that it was told it had joined": ({ join, joinMark }, { runs }) => {
    // A branch has a copy.
    const items = runs.flatMap(({ run }) => (run.threadId === join?.threadId ? run.items : []));
    const holders = items.filter((item) => JSON.stringify(item).includes(joinMark));
    const isRight = join?.joined ? holders[0]?.runId === join.joined : true;
    return unless(isRight && holders.length <= 1, `it joined ${join?.joined}, and is in ${JSON.stringify(holders)}`);
  },
  "a model reads joined input once, before its run completes": (scene, { runs }) => {
    const { prompts, join, joinMark, wrapped } = scene;
    const reads = prompts.filter(({ text }) => text.includes(joinMark));
    const isCompleted = runs.some(({ run }) => run.id === join?.joined && run.status === "completed");
    return [
      ...unless(!isCompleted || reads[0]?.isArmed || wrapped.includes("answer"), "it was not read"),
      ...reads.flatMap(({ text }) => unless(text.split(joinMark).length === 2, text)),
    ];
  },
  "an outcome arrives once, as a tool's result": ({ joinMark }, { runs }) => {
    const joined = runs.flatMap(({ run }) => run.items.filter(isJoinedItem));
    return [
      ...runs.flatMap(({ run }) => {
        const { length } = joined.filter((item) => item.type === "tool_result" && item.outcomeOf === run.id);
        const hasResult = run.items.some(({ type }) => type === "tool_result");
        const isDue = isDeferred(run) && hasResult && run.status === "completed" && run.decisions.length > 0;
        return unless(isDue ? length === 1 : length <= 1, `${length} outcomes of a run that is ${run.status}`);
      }),
      ...joined.flatMap((item) => unless(item.type !== "message" || item.text.startsWith(joinMark), item.id)),
    ];
  },

  "no tool runs twice, unless it is idempotent and was cut": (scene) =>
    [...Map.groupBy(scene.toolRuns, ({ callId }) => callId).values()].flatMap((same) => {
      const mayRepeat = mayHaveResumed(scene) && scene.case.idempotent.includes(same[0]!.name);
      return unless(same.length <= (mayRepeat ? 2 : 1), JSON.stringify(same));
    }),
  "no tool starts after a halt": (scene) =>
    (mayHaveFailedAside(scene) ? [] : scene.toolRuns).flatMap(({ name, afterHalt }) => unless(!afterHalt, name)),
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

  "a hook's failure fails its run": (scene, { runs }) =>
    (mayHaveFailedAside(scene) ? [] : runs).flatMap(({ run }) =>
      unless(!scene.failedRuns.has(run.id) || run.status === "failed", `${run.id} is ${run.status}`),
    ),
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
