// The run's side of a join. Only a run's writer decides whether input joins it, so there is no moment between the run's
// last look at its inbox and its end. The answer is in the run's record, where whoever offered the input waits for it.

import { joinedItemId } from "../../schema/ids.ts";
import type { Item } from "../../schema/runs.ts";
import type { Receipts, RunRecord, Store } from "../../store/store.ts";
import { fromBase64 } from "../../util/encoding.ts";
import { inSlices, mapEach } from "../../util/pace.ts";
import type { Limits } from "../config/config.ts";
import type { ActiveRun } from "../run/run.ts";
import { type Joined, type RunState, readTurn, type Turn } from "../run/state.ts";
import { type ItemBody, itemFrom } from "../threads/chunks.ts";

/** The most inputs that wait for a run's next step. Together they are also held to `limits.fileBodyBytes`. */
export const MAX_UNREAD = 64;

/** A record has so many of each kind of receipt: far more than come between two looks of whoever waits for one. */
const MAX_RECEIPTS = 4 * MAX_UNREAD;

export interface Offer {
  /** Tells this offer from a later one of the same input, which may be taken though this was refused. */
  id: string;
  input: Joined;
}

/** What the blob of an input holds. */
export interface StoredJoin {
  /** Of the request, if that had an idempotency key. */
  fingerprint?: string;
  bodies: ItemBody[];
}

/** Adds an input to a run's state, or refuses it. Gives the run's new receipts, or the same if it has answered before. */
export function consider({ id, input }: Offer, state: RunState, record: RunRecord, limits: Limits): Receipts {
  const { receipts = { taken: [], refused: [] }, run } = record;
  const { inbox = [] } = state;
  const hasIt = receipts.taken.includes(input.id) || inbox.some((unread) => unread.id === input.id);
  if (hasIt || receipts.refused.some(({ offer }) => offer === id)) return receipts;
  const size = inbox.reduce((sum, unread) => sum + unread.size, input.size);
  const isFull = inbox.length >= MAX_UNREAD || (inbox.length > 0 && size > limits.fileBodyBytes);
  // The history of a gateway's run is its caller's, and that of a sub-agent its parent's.
  if (isFull || state.plan.native || run.transcript === false || run.parentRunId !== null) {
    return { ...receipts, refused: [...receipts.refused, { offer: id, isFull }].slice(-MAX_RECEIPTS) };
  }
  state.inbox = [...inbox, input];
  return { ...receipts, taken: [...receipts.taken, input.id].slice(-MAX_RECEIPTS) };
}

/** Answers an offer to a run that this process drives. A run that is stopping gives no answer. */
export function receive(run: ActiveRun, offer: Offer): void {
  if (!run.takesInput || run.abort.signal.aborted) return;
  const receipts = consider(offer, run.state, { ...run.record, receipts: run.receipts }, run.services.limits);
  if (receipts === run.receipts) return;
  run.receipts = receipts;
  keepInbox(run);
}

/** Has the next commit store the run's receipts, and with them what may be stored of its unread inputs. */
export function keepInbox(run: ActiveRun): void {
  const { state, exit, checkpointer } = run;
  const { taken = [], refused = [] } = run.receipts ?? {};
  // A run that was started for an outcome has it from the first, with no offer.
  const unoffered = (state.inbox ?? []).map(({ id }) => id).filter((id) => !taken.includes(id));
  if (unoffered.length > 0) run.receipts = { taken: [...taken, ...unoffered], refused };
  state.inbox &&= state.inbox.map((input) => {
    if (input.blobs.length === 0) return input;
    exit.keepBlobs(input.blobs.map(({ digest, data }) => ({ digest, bytes: fromBase64(data) })));
    return { ...input, blobs: [] };
  });
  if (checkpointer) checkpointer.inboxChanged();
  else exit.commitProgressSoon(() => run.progress());
}

/** Moves all that has joined into the run's context and its items, and publishes it. It works after an abort too. */
export async function readInbox(run: ActiveRun): Promise<void> {
  const { state, exit, core, record } = run;
  for (let input = state.inbox?.[0]; input; input = state.inbox?.[0]) {
    const { id, turns, emitted, changes, unseen } = input;
    // What hooks know of this input is stored before the input is.
    core.threadState.merge(changes);
    await run.saveThreadState();
    const read = await inSlices(mapEach(turns, ({ written }) => readTurn(written as Turn)));
    const items = itemsOf(record.run.id, id, bodiesOf(input));

    await run.atomically(async () => {
      let at = 0;
      for (const [i, { bodies }] of turns.entries()) {
        state.turns.push({ ...(read[i] as Turn), published: items.slice(at, at + bodies.length) });
        at += bodies.length;
      }
      const rest = state.inbox?.slice(1);
      state.inbox = rest?.length ? rest : undefined;
      if (unseen) state.plan = { ...state.plan, unseen: [...(state.plan.unseen ?? []), ...unseen] };
      state.attempts = state.invalidAnswers = 0;
      exit.addInput(items);
      for (const event of [{ type: "input.joined", items } as const, ...emitted]) await exit.publishLate(event);
    });
  }
}

export const bodiesOf = ({ turns }: Pick<Joined, "turns">): ItemBody[] => turns.flatMap(({ bodies }) => bodies);

/** For a run that is ended without its state: the items of the inputs that it took and never read. */
export async function unreadItems(store: Store, { run, receipts }: RunRecord, stored: Set<string>): Promise<Item[]> {
  const unread: Item[][] = [];
  for (const id of receipts?.taken ?? []) {
    const kept = stored.has(joinedItemId(run.id, id, 0)) ? undefined : await readStoredJoin(store, run.id, id);
    if (kept) unread.push(itemsOf(run.id, id, kept.bodies));
  }
  return unread.flat();
}

export async function readStoredJoin(store: Store, runId: string, id: string): Promise<StoredJoin | undefined> {
  const bytes = await store.blob(runId, id);
  return bytes ? JSON.parse(new TextDecoder().decode(bytes)) : undefined;
}

function itemsOf(runId: string, id: string, bodies: readonly ItemBody[]): Item[] {
  const createdAt = new Date().toISOString();
  return bodies.map((body, i) => itemFrom({ id: joinedItemId(runId, id, i), runId, createdAt }, body));
}
