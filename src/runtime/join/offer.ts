// Offering input to a thread's unfinished run, on whichever instance that is, and whether it is running or paused.

import { Refusal } from "../../schema/errors.ts";
import type { Message } from "../../schema/messages.ts";
import { hasEnded } from "../../schema/terms.ts";
import { type RunRecord, SKIP_SEAL, type StoredBlob, StoreError } from "../../store/store.ts";
import { Mutex } from "../../util/async.ts";
import { hexDigest } from "../../util/digest.ts";
import { parseInSteps, stringifyInSteps } from "../../util/large-json.ts";
import { encodeInSteps, toBase64InSteps } from "../../util/large-text.ts";
import { inSlices, mapEach, type Steps } from "../../util/pace.ts";
import { requireRecovered } from "../process/acquire.ts";
import { clientLeft, shuttingDown } from "../process/admission.ts";
import { Watch } from "../readers/follow.ts";
import { type Joined, type JoinedBody, sealState, unsealState, writeTurn } from "../run/state.ts";
import type { Services } from "../services.ts";
import { answerOffer, bodiesOf, MAX_UNREAD, type Offer, receive, type StoredJoin, takeBlobs } from "./inbox.ts";

/** A message to another instance may be lost, so it is sent again this often until the run has answered. */
const RESEND_MS = 2000;

/**
 * The id of an input: a request's is made of its idempotency key, and an outcome's of its run's id. `kind` keeps the two
 * apart, since a caller may use a run's id as a key.
 */
export function joinId(name: string, kind: "request" | "outcome" = "request"): Promise<string> {
  return hexDigest(new TextEncoder().encode(`join ${kind} ${name}`));
}

interface JoinedParts
  extends Pick<Joined, "id" | "outcome" | "emitted" | "secrets" | "changes">,
    Pick<StoredJoin, "fingerprint"> {
  turns: { messages: Message[]; bodies: JoinedBody[] }[];
  files: Iterable<StoredBlob>;
}

/** Puts an input that has passed the hooks into the JSON form in which it is sent, sealed and kept until it is read. */
export function* packInput({ turns: given, files, fingerprint, ...rest }: JoinedParts): Steps<Joined> {
  const turns = yield* mapEach(given, function* ({ messages, bodies }) {
    return { written: yield* writeTurn({ messages }), bodies };
  });
  const stored = yield* stringifyInSteps({ fingerprint, bodies: bodiesOf({ turns }) } satisfies StoredJoin);
  const blobs = yield* mapEach([...files, { digest: rest.id, bytes: yield* encodeInSteps(stored) }], function* (blob) {
    return { digest: blob.digest, data: yield* toBase64InSteps(blob.bytes) };
  });
  return { ...rest, turns, blobs, size: (yield* stringifyInSteps(turns)).length };
}

/**
 * Gives the run's record once the run has taken the input and committed that, or null if the run has ended without it.
 * If the run has lost its process, this waits until another has taken it up.
 */
export async function offerInput(
  services: Services,
  { tenant, runId }: { tenant: string; runId: string },
  input: Joined,
  signal?: AbortSignal,
): Promise<RunRecord | null> {
  const { store, live } = services;
  const offer = { id: crypto.randomUUID(), input };
  const watch = new Watch(services, runId);
  const stop = () => watch.stop();
  /** The epoch of the writer that the offer was last sent to. */
  let sentTo: number | undefined;
  const timer = setInterval(() => {
    sentTo = undefined;
    watch.notify();
  }, RESEND_MS);
  signal?.addEventListener("abort", stop);
  try {
    for (;;) {
      const record = await watch.read(() => store.run({ tenant }, runId, SKIP_SEAL));
      if (record && isTaken(record, offer)) return record;
      if (!record || hasEnded(record.run.status)) return null;
      if (watch.lost) throw new StoreError("a failed run is still to be ended");
      if (signal?.aborted) throw clientLeft();
      if (watch.stopped) throw shuttingDown();
      if (record.resume?.waitsUntil)
        throw new Refusal("secret_mismatch", "the thread's run waits for another HOOKLINE_SECRET or key file");
      if (record.run.status === "paused") {
        await oneAtATime(runId, () => offerToPaused(services, record, offer));
        continue;
      }
      const active = live.get(runId);
      if (active?.record.epoch === record.epoch) {
        if (services.worker) services.worker.within(active, () => receive(active, offer));
        else receive(active, offer);
      } else if (store.send && sentTo !== record.epoch) {
        sentTo = record.epoch;
        await store.send(runId, await services.sealer.seal(mailOwner(runId), await inSlices(stringifyInSteps(offer))));
      }
      await watch.changed();
    }
  } finally {
    clearInterval(timer);
    signal?.removeEventListener("abort", stop);
    watch.close();
  }
}

/** Throws if the run has refused the offer. */
function isTaken({ run, receipts }: RunRecord, { id, input }: Offer): boolean {
  const refused = receipts?.refused.find(({ offer }) => offer === id);
  if (!refused) return receipts?.taken.includes(input.id) ?? false;
  if (!refused.isFull) throw cannotJoin(run.id, "takes no input but its caller's");
  const message = `the run has as much unread input as it may: ${MAX_UNREAD} requests, or limits.fileBodyBytes`;
  throw new Refusal("rate_limited", message, { runId: run.id, retryAfter: 1 });
}

export function cannotJoin(runId: string, why: string): Refusal {
  return new Refusal("thread_busy", `the thread has an unfinished run, ${runId}, which ${why}`, { runId });
}

const queues = new Map<string, Mutex>();

/** Offers to one paused run take turns. If they raced, each loser would have to seal the run's whole state again. */
async function oneAtATime(runId: string, work: () => Promise<void>): Promise<void> {
  const queue = queues.get(runId) ?? new Mutex();
  queues.set(runId, queue);
  try {
    await queue.take(work);
  } finally {
    if (!queue.isBusy) queues.delete(runId);
  }
}

/** A paused run has no writer, so the input is added to its sealed state. Nothing is added if the run changes meanwhile. */
async function offerToPaused(services: Services, { tenant, run }: RunRecord, offer: Offer): Promise<void> {
  const { store, sealer, limits, pausing } = services;
  const paused = await store.run({ tenant }, run.id);
  if (paused?.run.status !== "paused") return;
  const state = await unsealState(sealer, paused);
  if (!state) {
    throw new Refusal("secret_mismatch", "the thread's run was paused under another HOOKLINE_SECRET or key file");
  }
  const next = { ...paused, epoch: paused.epoch + 1, receipts: answerOffer(offer, state, paused, limits) };
  if (!isTaken(next, offer) || next.receipts === paused.receipts) return;
  const blobs = takeBlobs(state);
  next.sealed = await sealState(sealer, run.id, state);
  await requireRecovered(services, next);
  // An `onPause` hook that is still running must be able to save its thread state at the run's new epoch.
  const threadState = pausing.get(run.id);
  if ((await store.claim(next, undefined, blobs)) && threadState?.writer.epoch === paused.epoch)
    threadState.writer = next;
}

/** Takes an offer that another instance has sent. */
export async function receiveMail({ sealer, live }: Services, runId: string, sealed: string): Promise<void> {
  const json = await sealer.unseal(mailOwner(runId), sealed);
  const offer = json && ((await inSlices(parseInSteps(json))) as unknown as Offer);
  const run = live.get(runId);
  if (offer && run) receive(run, offer);
}

const mailOwner = (runId: string): string => JSON.stringify(["mail", runId]);
