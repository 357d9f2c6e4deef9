// Compares the audit entries that a replay has made with those of the stored run.

import { isEnforced, matchesTool } from "../../hooks/chain.ts";
import type { AuditEntry } from "../../schema/audit.ts";
import { jsonText } from "../../schema/json.ts";
import type { Item } from "../../schema/runs.ts";
import type { Doubt } from "./evidence.ts";
import type { Playback } from "./playback.ts";
import type { Verdict } from "./recording.ts";

/** Why a run was not judged. Each completes a phrase such as "3 runs". */
export const SKIPS = {
  running: "still running",
  deleted: "deleted meanwhile",
  noTranscript: "stored with no transcript",
  noInput: "with no stored input, such as an embedding or a failed edit",
  refused: "blocked by a beforeRun hook, whose input is not stored, so a laxer rule is missed",
  noAgent: "of an agent that the module does not have",
  unlogged: "with verdicts that the audit log does not have",
  failed: "that could not be played",
  unreached: "started by a call that was not replayed",
};

export interface Difference {
  entry: AuditEntry;
  /** What it is about, as the module's hooks published it. */
  excerpt?: string;
}

/** How the replay of one run differs from what was stored. */
export interface Comparison {
  added: Difference[];
  removed: Difference[];
  /** By hook, why some of its verdicts were left out. */
  doubts: ReadonlyMap<string, Doubt>;
  /** Those of these hooks that decided otherwise than in the stored run. */
  dissenters: ReadonlySet<string>;
  skipped?: keyof typeof SKIPS;
}

/** By run id. */
export type Comparisons = Map<string, Comparison>;

export const skippedAs = (skipped: Comparison["skipped"]): Comparison => ({
  added: [],
  removed: [],
  doubts: new Map(),
  dissenters: new Set(),
  skipped,
});

/** These actions have one entry for a run, hook and point. */
const COUNTED = ["rewrite", "suppress", "error"];

const isAlike = ({ entry: a, callId }: Verdict, { entry: b, callId: other }: Verdict): boolean =>
  a.action === b.action && a.hook === b.hook && a.point === b.point && callId === other;

const isSame = (a: Verdict, b: Verdict): boolean => isAlike(a, b) && a.entry.enforced === b.entry.enforced;

/** Adds the comparison of a run that has been played, and that of each call which would no longer wait in a run of its own. */
export async function compare(playback: Playback, comparisons: Comparisons): Promise<void> {
  const { recording, evidence } = playback;
  const { run, input, joined, calls } = recording;
  if (playback.hasFailed) return void comparisons.set(run.id, skippedAs("failed"));
  // An approval or a denial is a person's, and no hook's.
  const replayed = playback.verdicts.filter(({ entry }) => entry.action !== "approve" && entry.action !== "deny");
  // An answer that was withheld and sent back is not stored, so no replayed verdict is about it.
  const isOnDraft = ({ entry }: Verdict) => run.mode === "blocking" && entry.action === "retry" && entry.enforced;
  const stored = recording.verdicts.filter((verdict) => !isOnDraft(verdict));
  const unmatched = new Set(stored);

  const added: Difference[] = [];
  for (const verdict of replayed) {
    const isOnce =
      verdict.callId !== undefined || COUNTED.includes(verdict.entry.action) || verdict.entry.point === "aroundRun";
    const same = (isOnce ? stored : [...unmatched]).filter((old) => isSame(old, verdict));
    for (const old of isOnce ? same : same.slice(0, 1)) unmatched.delete(old);
    if (!isAdded(playback, verdict.entry, same[0]?.entry)) continue;
    const { reason, ...entry } = { ...verdict.entry, at: run.createdAt };
    const shown = reason === undefined || evidence.hasUnfilteredEvents ? entry : { ...entry, reason };
    added.push({ entry: shown, excerpt: excerptFor(playback, verdict) });
  }

  const asRemoved = async (verdict: Verdict): Promise<Difference> => {
    const { reason: before, ...entry } = verdict.entry;
    const reason = before && (await playback.filter(before));
    return { entry: reason ? { ...entry, reason } : entry, excerpt: excerptFor(playback, verdict) };
  };
  const removed: Difference[] = [];
  for (const verdict of unmatched) {
    const { action, enforced } = verdict.entry;
    const isNowEnforced = !enforced && replayed.some((one) => isAlike(one, verdict));
    if ((action !== "block" && action !== "ask") || isNowEnforced) continue;
    if (hasNoHook(playback, verdict.entry) || wasJudged(playback, verdict)) removed.push(await asRemoved(verdict));
  }

  const hasNoInput = input.length + joined.length + calls.size === 0;
  const { doubts, dissenters } = evidence;
  const isUnjudged = hasNoInput && added.length + removed.length === 0 && doubts.size > 0;
  comparisons.set(run.id, isUnjudged ? skippedAs("refused") : { added, removed, doubts, dissenters });

  for (const { callId, deferred } of calls.values()) {
    if (!deferred || comparisons.has(deferred.run.id) || !playback.gated.has(callId)) continue;
    const asks = deferred.verdicts.filter(({ entry }) => entry.action === "ask" && !evidence.wasLeftOut(entry));
    comparisons.set(deferred.run.id, { ...skippedAs(undefined), removed: await Promise.all(asks.map(asRemoved)) });
  }
}

/** Whether a replayed entry is to be reported as added. `old` is the stored entry for the same verdict, if there is one. */
function isAdded(playback: Playback, entry: AuditEntry, old: AuditEntry | undefined): boolean {
  const { evidence } = playback;
  const { point, action, rules = {} } = entry;
  const hook = entry.hook as string;
  const hasNewRule = Object.keys(rules).some((rule) => old?.rules && !Object.hasOwn(old.rules, rule));
  if (point === "onText") {
    // The old rules have replaced their matches, so any match in stored text is that of a new rule.
    if (old?.enforced) return entry.rules !== undefined && evidence.trustedFilters.get(hook) === true;
    if (old) return hasNewRule && evidence.trustedFilters.has(hook);
    return evidence.trustedFilters.has(hook) || (evidence.isNew(hook) && !evidence.wasLeftOut(entry));
  }
  // At the other points, the runtime was given the stored verdict in place of one that was in doubt.
  const hadEffect = point === "aroundModel" ? action !== "block" || !entry.enforced : point === "transformToolInput";
  if (hadEffect && evidence.wasLeftOut(entry)) return false;
  if (point === "beforeInbound" && !old && mayHaveLostInbound(playback, hook)) return false;
  return !old || (point === "aroundModel" && hasNewRule);
}

/** A run that lost its process before its first commit goes on without what `beforeInbound` did. */
function mayHaveLostInbound({ agent, recording, evidence }: Playback, hook: string): boolean {
  const isTraced = recording.trace.hooks.some(({ point }) => point === "beforeInbound");
  return agent.resume === true && !isTraced && !evidence.isNew(hook);
}

/** Whether the module has no hook that could make this entry, whatever the run held. */
function hasNoHook({ agent, recording }: Playback, { hook: name, point, tool, enforced }: AuditEntry): boolean {
  return !agent.chain.links.some(
    ({ hook, ...link }) =>
      hook.name === name &&
      link.point === point &&
      link.modes.includes(recording.run.mode) &&
      (tool === undefined || matchesTool(hook.match, tool)) &&
      (isEnforced(hook) || !enforced),
  );
}

/** Whether the replay came to the moment of a stored verdict, so that the hook would have given it again. */
function wasJudged(playback: Playback, { entry, callId, step }: Verdict): boolean {
  const { recording, evidence, gated, reviewed, reply } = playback;
  if (entry.point === "afterTool") return reviewed.has(callId ?? "") && !evidence.wasLeftOut(entry);
  if (entry.point === "beforeTool") {
    // An edit is stored with the call's result, so without one, nothing says what a later verdict was about.
    const isEdited = recording.run.decisions.some((one) => one.callId === callId && one.edited);
    const isUnfinished = isEdited && !recording.calls.get(callId ?? "")?.result;
    return gated.has(callId ?? "") && !isUnfinished;
  }
  if (entry.point === "beforeRun") return playback.hasBegun && step === 0 && !evidence.wasLeftOut(entry);
  // A verdict with no effect may have been about a reply that is not stored, and so may a block that was repaired.
  const isFinal = entry.enforced && recording.run.status === "blocked";
  const isWhole = !recording.hasLostSteps && !recording.isAborted && reply?.loss === undefined;
  return evidence.hasJudgedLastReply(entry) && (isFinal || (isWhole && !evidence.wasLeftOut(entry)));
}

const EXCERPT = 120;

function textOf(item: Item): string {
  return "text" in item ? item.text : jsonText(item.type === "tool_call" ? item.input : item.output);
}

/** A call's arguments, or for a filter's rewrite the first place at which the published text is not the stored one. */
function excerptFor({ published, recording }: Playback, { entry, callId }: Verdict): string | undefined {
  const cut = (text: string, from: number) =>
    `${from > 0 ? "…" : ""}${text.slice(from, from + EXCERPT)}${text.length > from + EXCERPT ? "…" : ""}`.toWellFormed();
  const call = published.find((item) => item.type === "tool_call" && item.callId === callId);
  if (call) return cut(textOf(call), 0);
  if (entry.point !== "onText" || entry.action !== "rewrite" || !entry.enforced) return undefined;

  const stored = new Map(recording.run.items.map((item) => [item.id, textOf(item)]));
  for (const item of published) {
    const [before, after] = [stored.get(item.id), textOf(item)];
    if (before === undefined || before === after) continue;
    let at = 0;
    while (before[at] === after[at]) at++;
    return cut(after, Math.max(0, at - EXCERPT / 3));
  }
  return undefined;
}
