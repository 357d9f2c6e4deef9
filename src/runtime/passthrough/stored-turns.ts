import type { ModelMessage } from "../../models/model.ts";
import type { InputMessage } from "../../schema/requests.ts";
import type { Item } from "../../schema/runs.ts";
import { type History, SKIP_SEAL, type Store, type StoredBlob } from "../../store/store.ts";
import { parseInSteps, sameInSteps, stringifyInSteps } from "../../util/large-json.ts";
import { createPacer, inSlices, mapEach } from "../../util/pace.ts";
import {
  loadHistory,
  messagesOf,
  NO_RESULT,
  summaryText,
  toTurns,
  withoutRepeatedCalls,
  withoutRetries,
} from "../entrance/history.ts";
import { modelOf } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import { type RunHints, readTurn, type SealedTurns, type Turn, writeTurn } from "../run/state.ts";
import { expandChunks } from "../threads/chunks.ts";
import { runItems } from "../threads/items.ts";
import { fitToRequest, isPlaced, withAnswers } from "./thread.ts";

// A thread's items have only what was published. Under passthrough the provider must get the conversation again as it last
// had it, so each run also stores its turns, sealed. Wherever those are missing or will not open, the items stand in.

/** A turn in a blob. It names no run or item, so that it is stored once however many runs have it. */
interface KeptTurn extends Pick<Turn, "messages" | "summary" | "shownIds"> {
  /** How many of the thread's items it stands for. */
  items: number;
}

/** How many turns a blob may have. As a conversation grows, each turn is stored once in a blob of each size. */
const BLOB_SIZES = [64, 8, 1];

/** Stores the run's turns, those that it began with too. */
export async function keepTurns(run: ActiveRun, hasFailed: boolean): Promise<void> {
  const { services, exit, record, hints } = run;
  const turns = hasFailed ? withoutUnanswered(turnsToKeep(run)) : turnsToKeep(run);
  const itemId = turns.findLast(({ published }) => published?.length)?.published?.at(-1)?.id;
  if (itemId === undefined) return;

  const blobs: StoredBlob[] = [];
  const pace = createPacer();
  for (let start = 0; start < turns.length; await pace()) {
    const size = BLOB_SIZES.find((size) => start + size <= turns.length) as number;
    const kept = turns.slice(start, start + size).map(
      ({ messages, summary, shownIds, published = [] }): KeptTurn => ({
        messages,
        summary,
        shownIds,
        items: published.length,
      }),
    );
    const written = await inSlices(mapEach(kept, writeTurn));
    blobs.push(await services.sealer.sealBlob(await inSlices(stringifyInSteps(written))));
    start += size;
  }
  exit.keepBlobs(blobs);
  hints.turns = { runId: record.run.id, digests: blobs.map(({ digest }) => digest), itemId, provider: providerOf(run) };
}

const providerOf = ({ agent, state }: ActiveRun) => modelOf(agent, state.plan).provider ?? null;

/** Like the items, these leave out an answer that a hook rejected, and the hook's feedback to the model. */
function turnsToKeep({ state, exit }: ActiveRun): Turn[] {
  const isCallers = ({ sent, through, summary }: Turn) => sent !== undefined || through !== undefined || summary;
  const turns = state.turns.filter((turn) => isCallers(turn) || turn.published?.length || isOnlyOpaque(turn));
  const last = turns.at(-1);
  if (!last || last.through) return turns;
  const ids = new Set(exit.published.map(({ item }) => item.id));
  const isTakenBack = last.published?.some(({ id, type }) => type === "message" && !ids.has(id));
  if (isTakenBack) return turns.slice(0, -1);

  const calls = last === state.turns.at(-1) ? (state.openStep?.calls ?? []) : [];
  const results = calls.map(
    ({ callId, name, result = { status: "error", output: NO_RESULT } }): ModelMessage => ({
      role: "tool",
      callId,
      name,
      ...result,
    }),
  );
  return turns.with(-1, { ...last, messages: [...last.messages, ...results] });
}

/**
 * A block that the provider refused would fail every later run too. So the items stand in for the messages that got no
 * reply, and the last results lose their files and native fields.
 */
function withoutUnanswered(turns: readonly Turn[]): Turn[] {
  const end = turns.findLastIndex(({ through, messages }) => through || messages[0]?.role !== "user");
  const last = turns[end];
  if (!last) return [];
  const messages = last.messages.map((one) => (one.role === "tool" ? { ...one, files: undefined } : one));
  return [...turns.slice(0, end), { ...last, messages }];
}

/** A reply may have nothing that makes an item, such as a lone call to a hosted tool. */
function isOnlyOpaque({ messages: [reply] }: Turn): boolean {
  return reply?.role === "assistant" && reply.content === "" && !reply.toolCalls;
}

/**
 * The turns of a run that goes on from a stored conversation. `added` are those of its input, and `inputs` that input before
 * and after the hooks. A branch's begins with a copy of the conversation, which the sealed turns replace unless a hook changed it.
 */
export async function afterStoredTurns(
  run: ActiveRun,
  history: History,
  added: readonly Turn[],
  inputs: readonly (readonly InputMessage[])[],
): Promise<Turn[]> {
  const follows = run.state.plan.native?.stored?.follows;
  const [before = [], after = []] = follows ? inputs.map(copyIn) : [];
  const [copy, own] = [added.slice(0, after.length), added.slice(after.length)];
  let stored: readonly Turn[] = copy;
  if (!follows)
    stored = (await turnsOfThread(run, history)) ?? (await loadHistory(run.services.store, history, turnsOfItems));
  else if (own.some(isPlaced) && (await inSlices(sameInSteps(before, after))))
    stored = (await turnsOfBranch(run, follows, copy, own)) ?? copy;
  const turns = withoutRepeatedCalls(withAnswers(withoutRetries(stored, own), own, follows !== undefined));
  return inSlices(fitToRequest(run, turns, new Set(messagesOf(own))));
}

/** The messages before the first that the request itself held any of. */
function copyIn(input: readonly InputMessage[]): InputMessage[] {
  const first = input.findIndex((message) => isPlaced({ messages: [message, ...(message.toolCalls ?? [])] }));
  return input.slice(0, Math.max(first, 0));
}

async function turnsOfThread(run: ActiveRun, { carry, items: kept, summary }: History): Promise<Turn[] | undefined> {
  const { turns: sealed }: RunHints = carry;
  if (!sealed) return undefined;
  const { store } = run.services;
  const items = await expandChunks(store, kept);
  const lengthTo = (itemId: string | undefined) => items.findIndex(({ id }) => id === itemId) + 1;
  const end = lengthTo(sealed.itemId);
  const turns = end > 0 ? await unsealTurns(run, sealed) : undefined;
  // A run without passthrough may have summarised them since.
  if (!turns || (turns[0]?.summary && summaryText(turns[0])) !== summary?.text) return undefined;

  // The turns are counted from their end. An item that none stands for then falls to the first, and so into any summary.
  let start = lengthTo(summary?.itemId);
  let next = end - turns.reduce((sum, turn) => sum + turn.items, 0);
  const loaded = turns.map(({ items: count, ...turn }): Turn => {
    next += count;
    const published = turn.summary ? undefined : items.slice(start, Math.max(next, start));
    start += published?.length ?? 0;
    const { runId, id } = items[Math.max(start - 1, 0)] as Item;
    return { ...turn, through: { runId, itemId: id }, published };
  });
  return [...loaded, ...(await turnsOfItems(store, items.slice(end)))];
}

async function turnsOfBranch(
  run: ActiveRun,
  runId: string,
  copy: readonly Turn[],
  own: readonly Turn[],
): Promise<Turn[] | undefined> {
  const { store } = run.services;
  const { turns: sealed }: RunHints = (await store.run(run.state.auth, runId, SKIP_SEAL))?.carry ?? {};
  const turns = sealed?.runId === runId ? await unsealTurns(run, sealed) : undefined;
  if (!turns) return undefined;
  const items = await runItems(store, runId);
  const end = items.findIndex(({ id }) => id === sealed?.itemId) + 1;
  const all = [...turns, ...(end > 0 ? await toTurns(store, items.slice(end)) : [])];
  const first = (copy[0] ?? own[0])?.published?.[0];
  // A run with no transcript has no items.
  if (!first) return all.map(({ messages, shownIds }) => ({ messages, shownIds }));
  const through = { runId: first.runId, itemId: first.id };
  // The copy lacks the reasoning and the agent's calls, so its items fit no turn. They are summarised with the first.
  const copied = copy.flatMap(({ published = [] }) => published);
  return all.map(({ messages, shownIds }, i) => ({ messages, shownIds, through, published: i === 0 ? copied : [] }));
}

/** The turns of items that no sealed turn stands for: a hook's answer, say, or a run without passthrough. */
async function turnsOfItems(store: Pick<Store, "blob">, items: readonly Item[]): Promise<Turn[]> {
  const ends = new Map(items.map(({ id }, i) => [id, i + 1]));
  let start = 0;
  return (await toTurns(store, items)).map((turn) => {
    const published = items.slice(start, ends.get(turn.through?.itemId ?? ""));
    start += published.length;
    return { ...turn, published };
  });
}

async function unsealTurns(run: ActiveRun, { runId, digests, provider }: SealedTurns): Promise<KeptTurn[] | undefined> {
  const { store, sealer } = run.services;
  const turns: KeptTurn[] = [];
  for (const digest of digests) {
    const bytes = await store.blob(runId, digest);
    const text = bytes && (await sealer.unsealBlob({ digest, bytes }));
    if (!text) return undefined;
    const written = (await inSlices(parseInSteps(text))) as unknown as KeptTurn[];
    turns.push(...((await inSlices(mapEach(written, readTurn))) as KeptTurn[]));
  }
  // No provider gets another's state.
  if (provider !== providerOf(run)) for (const message of messagesOf(turns)) delete message.state;
  return turns;
}
