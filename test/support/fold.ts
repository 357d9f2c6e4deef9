import type { Frame, Run } from "hookline";

/** The items that frames stand for. Written apart from the server's own fold, so that one mistake cannot be in both. */
export function foldFrames(frames: readonly Frame[]): object[] {
  const items = new Map<string, object>();
  const texts = new Map<string, string>();
  for (const frame of frames) {
    if (frame.type === "text.delta" || frame.type === "reasoning.delta") {
      const text = (texts.get(frame.id) ?? "") + frame.text;
      texts.set(frame.id, text);
      const kind = frame.type === "text.delta" ? { type: "message", role: "assistant" } : { type: "reasoning" };
      items.set(frame.id, { ...kind, text });
    } else if (frame.type === "tool.call" || frame.type === "tool.result") {
      items.set(frame.type + frame.callId, { ...frame, type: frame.type.replace(".", "_") });
    } else if (frame.type === "run.resumed") {
      for (const id of frame.discarded) items.delete(id);
    } else if (frame.type === "input.joined") {
      for (const { id, runId, createdAt, ...item } of frame.items) items.set(id, item);
    }
  }
  return [...items.values()];
}

/** The steps that began again although the frames had shown that their reply was whole. */
export function repeatedSteps(frames: readonly Frame[]): number[] {
  let [step, answered] = [0, 0];
  return frames.flatMap((frame) => {
    if (frame.type === "tool.call" || frame.type === "step.end") answered = step;
    if (frame.type !== "step.start") return [];
    step = frame.step;
    return step <= answered ? [step] : [];
  });
}

/** A run's items in the same form, less those of its input. */
export function madeItems({ items }: Run): object[] {
  return items.filter(({ id }) => !/_in\d+(_\d+)?$/.test(id)).map(({ id, runId, createdAt, ...item }) => item);
}
