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
  "onError",
  "afterRun",
  "onText",
  "onEvent",
];

/** The points of the exit. They run for every delta, and cannot emit, since that would feed the exit from within. */
export function isExitPoint(point: Point): boolean {
  return point === "onEvent" || point === "onText";
}

/** These cannot stop a run by failing. */
export function isObserver(point: Point): boolean {
  return point === "onError" || point === "afterRun";
}
