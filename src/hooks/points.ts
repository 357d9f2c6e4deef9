import type { Point } from "./types.ts";

/** Every hook point, in the order that a run meets them. */
export const POINTS: readonly Point[] = [
  "beforeInbound",
  "beforeRun",
  "aroundRun",
  "transformContext",
  "transformToolInput",
  "beforeTool",
  "afterTool",
  "shouldStopAfterTurn",
  "afterAnswer",
  "onPause",
  "onError",
  "afterRun",
  "onText",
  "onEvent",
];

/** A place in a chain: a point, or where `mask()` works, which no other hook can. */
export type ChainPoint = Point | "mask";

export const CHAIN_POINTS: readonly ChainPoint[] = POINTS.flatMap((point) =>
  point === "transformContext" ? [point, "mask" as const] : [point],
);

/** The points of the exit. They run for every delta, and cannot emit, since that would feed the exit from within. */
export function isExitPoint(point: ChainPoint): boolean {
  return point === "onEvent" || point === "onText";
}

/** These cannot stop a run by failing. */
export function isObserver(point: ChainPoint): boolean {
  return point === "onPause" || point === "onError" || point === "afterRun";
}
