import { EVENT_TYPES, type EventType } from "../schema/events.ts";
import type { AgentInfo } from "../schema/runs.ts";
import { Mode } from "../schema/terms.ts";
import { MASK } from "./masker.ts";
import { CHAIN_POINTS, type ChainPoint } from "./points.ts";
import type { Hook, Matcher } from "./types.ts";

/** One hook at one point. */
export interface Link {
  readonly hook: Hook;
  readonly point: ChainPoint;
  /** Its place in `Chain.links`. */
  readonly index: number;
  readonly modes: readonly Mode[];
}

/** An agent's hooks, sorted once so that a run never has to search for them. */
export interface Chain {
  readonly hooks: readonly Hook[];
  readonly links: readonly Link[];
  readonly points: Record<Mode, Record<ChainPoint, readonly Link[]>>;
  readonly events: Record<Mode, Record<EventType, readonly Link[]>>;
}

export function buildChain(hooks: readonly Hook[]): Chain {
  const links = CHAIN_POINTS.flatMap((point) =>
    hooks.filter((hook) => methodOf(hook, point)).map((hook) => ({ hook, point })),
  ).map(({ hook, point }, index): Link => ({ hook, point, index, modes: modesOf(hook, point) }));
  const points = table(Mode.options, (mode) =>
    table(CHAIN_POINTS, (point) => links.filter((link) => link.point === point && link.modes.includes(mode))),
  );
  const events = table(Mode.options, (mode) =>
    table(EVENT_TYPES, (type) => points[mode].onEvent.filter(({ hook }) => hook.events?.includes(type) ?? true)),
  );
  return { hooks, links, points, events };
}

export function methodOf(hook: Hook, point: ChainPoint): unknown {
  return point === "mask" ? (hook as { [MASK]?: unknown })[MASK] : hook[point];
}

const MATCHED_POINTS: readonly ChainPoint[] = ["transformToolInput", "beforeTool", "afterTool", "onError"];

export function describeChain(chain: Chain): AgentInfo["hooks"] {
  return chain.links.map(({ hook: { name, match, events }, point, modes }) => ({
    point,
    name,
    modes: [...modes],
    ...(match !== undefined && MATCHED_POINTS.includes(point) && { match: [match].flat().map(String) }),
    ...(events && point === "onEvent" && { events: [...events] }),
  }));
}

/** `search` starts from 0 and leaves `lastIndex` alone, so a `/g` pattern matches the same every time. */
export function matchesTool(matcher: Matcher | undefined, name: string): boolean {
  if (matcher === undefined) return true;
  return [matcher].flat().some((one) => (typeof one === "string" ? one === name : name.search(one) !== -1));
}

function modesOf(hook: Hook, point: ChainPoint): readonly Mode[] {
  if (point === "onEvent") return hook.eventModes ?? ["stream"];
  return point === "aroundRun" ? ["blocking"] : Mode.options;
}

function table<Key extends string, Value>(keys: readonly Key[], value: (key: Key) => Value): Record<Key, Value> {
  return Object.fromEntries(keys.map((key) => [key, value(key)])) as Record<Key, Value>;
}
