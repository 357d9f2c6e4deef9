import * as z from "zod";
import { ConfigError } from "../schema/errors.ts";
import { EVENT_TYPES } from "../schema/events.ts";
import { TimeoutMs } from "../schema/options.ts";
import { Mode } from "../schema/terms.ts";
import { formatPath, parseOptions } from "../util/mistakes.ts";
import { POINTS, TEXT_GUARDS } from "./chain.ts";
import type { Hook, Point } from "./types.ts";

/** The name under which a thread's state has its remembered approvals. No hook may have it. */
export const REMEMBERED = "hookline:remembered";

const toolName = z.union([z.string(), z.instanceof(RegExp)]);
const handler = z.custom((value) => typeof value === "function", "Must be a function").optional();

const HookShape = z.strictObject({
  name: z
    .string({ error: "Every hook needs a name" })
    .min(1, "Every hook needs a name")
    .refine((name) => name !== REMEMBERED, "This name is reserved"),
  enforce: z.boolean().optional(),
  match: z.union([toolName, z.array(toolName).min(1)], "Must be a name, a RegExp or an array of them").optional(),
  optionalMatch: z.union([toolName, z.array(toolName)], "Must be a name, a RegExp or an array of them").optional(),
  events: z.array(z.enum(EVENT_TYPES)).min(1).optional(),
  eventModes: z.array(Mode).min(1).optional(),
  timeoutMs: TimeoutMs.optional(),
  innermost: z.boolean().optional(),
  filtersLast: z.boolean().optional(),
  confines: z.boolean().optional(),
  optionalThreadState: z.boolean().optional(),
  presets: z.array(z.string()).optional(),
  findSecrets: handler,
  readBeforeCut: handler,
  checkAgents: handler,
  ...Object.fromEntries(POINTS.map((point) => [point, handler])),
});

/** Throws a `ConfigError` unless `hook` is well formed and can follow `earlier`. */
function checkHook(hook: Hook, earlier: readonly Hook[], path: PropertyKey[]): void {
  parseOptions(HookShape, hook, ...path);
  if (hook.findSecrets && !TEXT_GUARDS.some((point) => hook[point])) {
    throw new ConfigError(`${formatPath([...path, "findSecrets"])}: Needs one of ${TEXT_GUARDS.join(", ")}`);
  }
  if (hook.readBeforeCut && !hook.findSecrets)
    throw new ConfigError(`${formatPath([...path, "readBeforeCut"])}: Needs findSecrets`);
  if (earlier.some(({ name }) => name === hook.name)) {
    throw new ConfigError(`${formatPath([...path, "name"])}: duplicate hook name "${hook.name}"`);
  }
}

const inUse = new WeakSet<HookSet>();

/** Hooks in the order that they run. A mistake in one is thrown as it is added. */
export class HookSet implements Iterable<Hook> {
  readonly #hooks: Hook[] = [];

  constructor(hooks: Iterable<Hook> = []) {
    this.push(...hooks);
  }

  push(...hooks: Hook[]): this {
    if (inUse.has(this)) throw new ConfigError("this HookSet is in use: add hooks before createApp reads it");
    for (const hook of hooks) {
      checkHook(hook, this.#hooks, ["hooks", this.#hooks.length]);
      this.#hooks.push(hook);
    }
    return this;
  }

  get isEmpty(): boolean {
    return this.#hooks.length === 0;
  }

  has(point: Point): boolean {
    return this.#hooks.some((hook) => hook[point]);
  }

  /** Hook names by point. Points with no hook are left out. */
  describe(): Partial<Record<Point, string[]>> {
    const names = (point: Point) => this.#hooks.filter((hook) => hook[point]).map(({ name }) => name);
    return Object.fromEntries(POINTS.filter((point) => this.has(point)).map((point) => [point, names(point)]));
  }

  [Symbol.iterator](): Iterator<Hook> {
    return this.#hooks[Symbol.iterator]();
  }
}

/** Checks the `hooks` of a startup module, found at `path`, and gives them after `earlier`. A set is closed by this. */
export function readHooks(hooks: Iterable<Hook>, earlier: readonly Hook[], path: PropertyKey[]): Hook[] {
  if (hooks instanceof HookSet) inUse.add(hooks);
  const all = [...earlier];
  for (const hook of hooks) {
    checkHook(hook, all, [...path, all.length - earlier.length]);
    all.push(hook);
  }
  return all;
}
