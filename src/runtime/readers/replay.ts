import { type Frame, isDelta, isTerminal } from "../../schema/events.ts";
import type { RunRecord } from "../../store/store.ts";
import { createPacer } from "../../util/pace.ts";
import type { Services } from "../services.ts";
import type { Batch, Feed } from "./feed.ts";
import { followerHandle, type RunHandle, storedFrames } from "./follow.ts";

/** The frames that are committed with a checkpoint. Nothing before one of them can be discarded later. */
const SETTLING = new Set<Frame["type"]>(["run.resumed", "tool.call", "tool.result", "step.end", "run.complete"]);

/** A long reply that has been held is given in parts, so that encoding it holds up no other request. */
const BATCH_FRAMES = 1000;

const settles = (frame: Frame): boolean => SETTLING.has(frame.type) || isTerminal(frame);

/**
 * Follows a run from its first frame, without the replies that were cut, for clients that cannot take text back.
 *
 * A stored reply that is unfinished may be one whose process has died. Unless this process is writing it, it is held
 * until the run's next frame shows whether it goes on. A reply that is cut later has been sent, and is the encoder's to
 * deal with. The ids of the frames are not kept.
 */
export function replayHandle(services: Services, record: RunRecord): RunHandle {
  const handle = followerHandle(services, record, 0);
  function feed(): Feed {
    const whole = handle.feed();
    const batches = readSettled(services, record, whole);
    return { next: async () => (await batches.next()).value ?? null, close: () => whole.close() };
  }
  return record.resume ? { ...handle, feed } : handle;
}

async function* readSettled(
  { store, live }: Services,
  { run, lastFrame }: RunRecord,
  feed: Feed,
): AsyncGenerator<Batch, void> {
  const writer = live.get(run.id);
  let stored = lastFrame;
  try {
    for await (const frames of storedFrames(store, run.id, lastFrame)) stored += frames.length;
  } catch {
    // The feed waits for the store, and reports it if it stays away.
  }
  // A run that has been taken up here, and has yet to say so, has written nothing.
  const isWrittenHere = writer !== undefined && stored > writer.record.lastFrame;
  const heldUpTo = isWrittenHere ? stored - 1 : stored;

  const pace = createPacer();
  let held: Frame[] = [];
  for (let batch = await feed.next(); batch; batch = await feed.next()) {
    const settled: Frame[][] = [];
    for (const frame of batch.frames) {
      if (frame.type === "run.resumed") held = held.filter((earlier) => !wasCut(earlier, frame.discarded));
      held.push(frame);
      if (settles(frame)) settled.push(held.splice(0));
    }
    if (batch.first + batch.frames.length - 1 > heldUpTo) settled.push(held.splice(0));
    const frames = settled.flat();
    for (let i = 0; i < frames.length; i += BATCH_FRAMES) {
      yield { first: 0, frames: frames.slice(i, i + BATCH_FRAMES), lines: [] };
      await pace();
    }
  }
}

/** For a frame since the last checkpoint. */
function wasCut(frame: Frame, discarded: readonly string[]): boolean {
  return isDelta(frame) ? discarded.includes(frame.id) : frame.type === "tool.start" || frame.type === "tool.delta";
}
