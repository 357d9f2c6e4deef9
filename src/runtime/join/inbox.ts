// The run's side of a join. Only a run's writer decides whether input joins it, so none can be accepted after the run's
// last look at its inbox. The writer's answer is a receipt in the run's record, which whoever offered the input watches.

import { joinedItemId } from "../../schema/ids.ts";
import type { Item } from "../../schema/runs.ts";
import { type Receipts, type RunRecord, SKIP_SEAL, type Store, type StoredBlob } from "../../store/store.ts";
import { decodeInSteps, fromBase64 } from "../../util/encoding.ts";
import { parseInSteps } from "../../util/large-json.ts";
import { inSlices, mapEach } from "../../util/pace.ts";
import type { Limits } from "../config/config.ts";
import type { ActiveRun } from "../run/run.ts";
import {
  type Joined,
  type JoinedBody,
  type RunState,
  readTurn,
  type TranscriptEntry,
  type Turn,
} from "../run/state.ts";
import { itemFrom } from "../threads/chunks.ts";

/** A request is refused once this many inputs, or `limits.fileBodyBytes` of them, wait for the run's next step. */
export const MAX_UNREAD = 64;

/** A record keeps this many of each kind of receipt, which is far more than can be added between two reads of it. */
const MAX_RECEIPTS = 4 * MAX_UNREAD;

export interface Offer {
  /** Tells this offer from a later one of the same input, which may be taken though this was refused. */
  id: string;
  input: Joined;
}

/** What the blob of an input holds. */
export interface StoredJoin {
  /** The request's fingerprint, if it had an idempotency key. */
  fingerprint?: string;
  bodies: JoinedBody[];
}

/**
 * Adds an input to a run's inbox, or refuses it, and gives the run's new receipts. An offer that has been answered before
 * changes nothing, and gets the same receipts back.
 */
export function answerOffer({ id, input }: Offer, state: RunState, record: RunRecord, limits: Limits): Receipts {
  const { receipts = { taken: [], refused: [] }, run } = record;
  const { inbox = [] } = state;
  const isTaken = receipts.taken.includes(input.id) || inbox.some((unread) => unread.id === input.id);
  if (isTaken || receipts.refused.some(({ offer }) => offer === id)) return receipts;
  const size = inbox.reduce((sum, unread) => sum + unread.size, input.size);
  // An outcome is never refused for lack of room, since it has no caller who could try again.
  const isFull = !input.outcome && (inbox.length >= MAX_UNREAD || (inbox.length > 0 && size > limits.fileBodyBytes));
  // The history of a gateway's run is its caller's, and that of a sub-agent its parent's.
  if (isFull || state.plan.native || run.transcript === false || run.parentRunId !== null) {
    return { ...receipts, refused: [...receipts.refused, { offer: id, isFull }].slice(-MAX_RECEIPTS) };
  }
  state.inbox = [...inbox, input];
  return { ...receipts, taken: [...receipts.taken, input.id].slice(-MAX_RECEIPTS - inbox.length) };
}

/** Answers an offer to a run that this process drives. A run that is stopping gives no answer. */
export function receive(run: ActiveRun, offer: Offer): void {
  if (!run.takesInput || run.abort.signal.aborted) return;
  const receipts = answerOffer(offer, run.state, { ...run.record, receipts: run.receipts }, run.services.limits);
  if (receipts === run.receipts) return;
  run.receipts = receipts;
  keepInbox(run);
}

/** Has the next commit store the run's receipts, together with the blobs of its unread inputs. */
export function keepInbox(run: ActiveRun): void {
  const { state, exit, checkpointer } = run;
  const { taken = [], refused = [] } = run.receipts ?? {};
  // A run that was started for an outcome begins with that in its inbox, and has no receipt for it yet.
  const unoffered = (state.inbox ?? []).map(({ id }) => id).filter((id) => !taken.includes(id));
  if (unoffered.length > 0) run.receipts = { taken: [...taken, ...unoffered], refused };
  exit.keepBlobs(takeBlobs(state));
  if (checkpointer) checkpointer.inboxChanged();
  else exit.commitProgressSoon(() => run.progress());
}

/** Takes the blobs that are still to be stored out of a run's inbox. */
export function takeBlobs(state: RunState): StoredBlob[] {
  const blobs = (state.inbox ?? []).flatMap((input) => input.blobs);
  state.inbox &&= state.inbox.map((input) => (input.blobs.length > 0 ? { ...input, blobs: [] } : input));
  return blobs.map(({ digest, data }) => ({ digest, bytes: fromBase64(data) }));
}

/** Moves every unread input into the run's context and its items, and publishes it. This works after an abort too. */
export async function readInbox(run: ActiveRun): Promise<void> {
  const { state, exit, core, record } = run;
  for (let input = state.inbox?.[0]; input; input = state.inbox?.[0]) {
    const { id, outcome, turns, emitted, secrets, changes, unseen } = input;
    for (const { value, rule } of secrets) run.hooks.secrets.add(value, rule);
    // What hooks know of this input is stored before the input is.
    core.threadState.merge(changes);
    await run.saveThreadState();
    if (run.mustHandOver) run.abort.signal.throwIfAborted();
    const read = await inSlices(mapEach(turns, ({ written }) => readTurn(written as Turn)));
    const entries = entriesOf(record.run.id, id, bodiesOf(input));

    await run.atomically(async () => {
      let at = 0;
      for (const [i, { bodies }] of turns.entries()) {
        state.turns.push({
          ...(read[i] as Turn),
          published: entries.slice(at, at + bodies.length).map(({ item }) => item),
        });
        at += bodies.length;
      }
      const rest = state.inbox?.slice(1);
      state.inbox = rest?.length ? rest : undefined;
      if (unseen) state.plan = { ...state.plan, unseen: [...(state.plan.unseen ?? []), ...unseen] };
      state.isUnattended &&= outcome === "expired";
      state.attempts = state.invalidAnswers = 0;
      exit.addInput(entries);
      const items = shownItems(entries);
      for (const event of [{ type: "input.joined", items } as const, ...emitted]) await exit.publishLate(event);
      // An abort drops an event that a hook has. If the run goes on elsewhere, it reads and publishes this input there.
      if (run.mustHandOver) run.abort.signal.throwIfAborted();
    });
  }
}

export const bodiesOf = ({ turns }: Pick<Joined, "turns">): JoinedBody[] => turns.flatMap(({ bodies }) => bodies);

/** For a run that is ended without its state: the items of the inputs that it took and never read. */
export async function unreadItems(store: Store, { run, receipts }: RunRecord, stored: Set<string>): Promise<Item[]> {
  const unread: Item[][] = [];
  for (const id of receipts?.taken ?? []) {
    const join = stored.has(joinedItemId(run.id, id, 0)) ? undefined : await readStoredJoin(store, run.id, id);
    if (join) unread.push(shownItems(entriesOf(run.id, id, join.bodies)));
  }
  return unread.flat().filter((item) => !stored.has(item.id));
}

/** The run that has taken this input, in any of an owner's threads. */
export async function runThatTook(
  store: Store,
  tenant: string,
  owner: string | null,
  id: string,
): Promise<RunRecord | null> {
  const runId = await store.runWithBlob(tenant, owner, id);
  const record = runId === null ? null : await store.run({ tenant }, runId, SKIP_SEAL);
  // A large change commits its blobs before its receipts, so a blob alone counts only if old receipts have been dropped.
  const { taken = [] } = record?.receipts ?? {};
  return taken.includes(id) || taken.length >= MAX_RECEIPTS ? record : null;
}

export async function readStoredJoin(store: Store, runId: string, id: string): Promise<StoredJoin | undefined> {
  const bytes = await store.blob(runId, id);
  if (!bytes) return undefined;
  const json = await inSlices(decodeInSteps(bytes));
  return (await inSlices(parseInSteps(json))) as unknown as StoredJoin;
}

const shownItems = (entries: readonly TranscriptEntry[]) => entries.flatMap(({ item, hidden }) => (hidden ? [] : item));

function entriesOf(runId: string, id: string, bodies: readonly JoinedBody[]): TranscriptEntry[] {
  const createdAt = new Date().toISOString();
  return bodies.map(({ hidden = false, ...body }, i) => ({
    item: itemFrom({ id: joinedItemId(runId, id, i), runId, createdAt }, body),
    hidden,
  }));
}
