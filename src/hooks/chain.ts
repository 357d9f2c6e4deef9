import { EVENT_TYPES, type EventType } from "../schema/events.ts";
import type { AgentInfo } from "../schema/runs.ts";
import { Mode } from "../schema/terms.ts";
import type { Hook, Matcher, Point } from "./types.ts";

/** Every hook point, in the order that a run meets them. */
export const POINTS: readonly Point[] = [
  "beforeInbound",
  "beforeRun",
  "aroundRun",
  "transformContext",
  "aroundModel",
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

/** The points at which a hook can guard text that is cut afterwards. */
export const TEXT_GUARDS: readonly Point[] = ["transformContext", "aroundModel", "onText"];

/** The points of the exit. They cannot emit, because the event would have to pass them while they are still running. */
export function isExitPoint(point: Point): boolean {
  return point === "onEvent" || point === "onText";
}

/** These cannot stop a run by failing. */
export function isObserver(point: Point): boolean {
  return point === "onPause" || point === "onError" || point === "afterRun";
}

export const isEnforced = (hook: Hook): boolean => hook.enforce !== false;

/** One hook at one point. */
export interface Link {
  readonly hook: Hook;
  readonly point: Point;
  /** Its place in `Chain.links`. */
  readonly index: number;
  readonly modes: readonly Mode[];
}

/** An agent's hooks, sorted once so that a run never has to search for them. */
export interface Chain {
  readonly hooks: readonly Hook[];
  readonly links: readonly Link[];
  readonly points: Record<Mode, Record<Point, readonly Link[]>>;
  readonly events: Record<Mode, Record<EventType, readonly Link[]>>;
  /** For each enforced hook that has `findSecrets`, the first of its `TEXT_GUARDS`. Its calls and failures are counted under that point. */
  readonly finders: readonly Link[];
}

export function buildChain(hooks: readonly Hook[]): Chain {
  const withLast = (option: "innermost" | "filtersLast") =>
    hooks.toSorted((a, b) => Number(a[option] === true) - Number(b[option] === true));
  const order: Partial<Record<Point, Hook[]>> = { aroundModel: withLast("innermost"), onText: withLast("filtersLast") };
  const links = POINTS.flatMap((point) =>
    (order[point] ?? hooks).filter((hook) => hook[point]).map((hook) => ({ hook, point })),
  ).map(({ hook, point }, index): Link => ({ hook, point, index, modes: modesOf(hook, point) }));
  const points = table(Mode.options, (mode) =>
    table(POINTS, (point) => links.filter((link) => link.point === point && link.modes.includes(mode))),
  );
  const events = table(Mode.options, (mode) =>
    table(EVENT_TYPES, (type) => points[mode].onEvent.filter(({ hook }) => hook.events?.includes(type) ?? true)),
  );
  const finders = hooks
    .filter(isEnforced)
    .flatMap(
      (hook) =>
        (hook.findSecrets && links.find((link) => link.hook === hook && TEXT_GUARDS.includes(link.point))) || [],
    );
  return { hooks, links, points, events, finders };
}

const MATCHED_POINTS: readonly Point[] = ["transformToolInput", "beforeTool", "afterTool", "onError"];

export function describeChain(chain: Chain): AgentInfo["hooks"] {
  return chain.links.map(({ hook: { name, match, events, enforce }, point, modes }) => ({
    point,
    name,
    modes: [...modes],
    ...(match !== undefined && MATCHED_POINTS.includes(point) && { match: [match].flat().map(String) }),
    ...(events && point === "onEvent" && { events: [...events] }),
    ...(enforce === false && { enforced: false as const }),
  }));
}

/** `search` starts from 0 and leaves `lastIndex` alone, so a `/g` pattern matches the same every time. */
export function matchesTool(matcher: Matcher | undefined, name: string): boolean {
  if (matcher === undefined) return true;
  return [matcher].flat().some((one) => (typeof one === "string" ? one === name : name.search(one) !== -1));
}

function modesOf(hook: Hook, point: Point): readonly Mode[] {
  if (point === "onEvent") return hook.eventModes ?? ["stream"];
  return point === "aroundRun" ? ["blocking"] : Mode.options;
}

function table<Key extends string, Value>(keys: readonly Key[], value: (key: Key) => Value): Record<Key, Value> {
  return Object.fromEntries(keys.map((key) => [key, value(key)])) as Record<Key, Value>;
}

/** A mask hides what it finds from the model, and puts it back in the reply. */
export const isMask = (hook: Hook): boolean => Boolean(hook.aroundModel && hook.findSecrets);
