import { setTimeout as sleep } from "node:timers/promises";
import { HookError, ModelError } from "hookline";
import type { Random } from "../support/random.ts";

const FROM_OUTSIDE = ["cancel", "disconnect", "shutdown", "outage", "kill", "kill"] as const;
export type Outside = (typeof FROM_OUTSIDE)[number];

/** These take a run from its process, or its store from a run. A resumable run must outlive them. */
export const LOSSES = ["kill", "shutdown", "outage", "refused", "unacknowledged"];

/** What can go wrong at each kind of place, besides what can come from outside at any. */
const OWN = {
  hook: ["throw", "throw", "throw", "reject", "odd", "public", "hang", "nonsense"],
  aroundModel: ["throw", "odd", "public", "hang", "hang", "nonsense"],
  model: ["provider", "provider", "overflow", "overflow", "odd", "nonsense"],
  tool: ["throw", "odd", "odd", "hang"],
  store: ["refused", "refused", "unacknowledged", "unacknowledged"],
} as const;

export interface Fault {
  /** Such as `hook onEvent tool.result`, `model step` or `store write`. */
  place: string;
  /** Which visit to that place, from 0. */
  visit: number;
  kind: Outside | (typeof OWN)[keyof typeof OWN][number];
  /** Picks among the forms that a kind has. */
  form: number;
}

/** A fault at one of the moments that a case was seen to pass through. A place that is seldom visited is no less likely. */
export function drawFault(random: Random, visits: ReadonlyMap<string, number>, resume: boolean): Fault {
  const sortOf = (place: string) => place.split(" ")[0] as keyof typeof OWN;
  const sorts = ["hook", "hook", "hook", "aroundModel", "model", "model", "tool", "store", "store"];
  const sort = random.pick(resume ? [...sorts, "model", "model", "model", "tool"] : sorts);
  const places = [...visits.keys()].sort();
  const ofSort = places.filter((place) => sortOf(place) === sort);
  const place = random.pick(ofSort.length > 0 ? ofSort : places);
  const kind = random.pick<Fault["kind"]>(random.chance(resume ? 0.7 : 0.35) ? FROM_OUTSIDE : OWN[sortOf(place)]);
  const visit = random.chance(0.4) ? 0 : random.below(visits.get(place)!);
  return { place, visit, kind, form: random.below(1000) };
}

export const isOutside = (kind: string): kind is Outside => FROM_OUTSIDE.includes(kind as Outside);

/** Counts the visits to each place, and says when the fault's moment has come. */
export class Moments {
  readonly visits = new Map<string, number>();
  readonly fault: Fault | undefined;
  /** Turns that only prepare or check the thread have no moments. */
  armed = false;
  struck = false;
  /** Sets off a fault that comes from outside the run. */
  outside: (kind: Outside, runId?: string) => void = () => {};

  constructor(fault: Fault | undefined) {
    this.fault = fault;
  }

  /** Gives the fault if it is for this place to commit. For one from outside, it may give a wait for that to arrive. */
  at(place: string, runId?: string): Fault | Promise<undefined> | undefined {
    if (!this.armed) return undefined;
    const { fault } = this;
    const visit = this.visits.get(place) ?? 0;
    this.visits.set(place, visit + 1);
    if (fault?.place !== place || fault.visit !== visit) return undefined;
    this.struck = true;
    if (!isOutside(fault.kind)) return fault;
    this.outside(fault.kind, runId);
    return fault.form % 3 === 0 ? undefined : sleep(20, undefined);
  }
}

/** What a fault throws. Each form has the secrets in it, somewhere. */
export function thrownBy({ kind, form }: Pick<Fault, "kind" | "form">, key: string, phrase: string): unknown {
  const said = `${key} and ${phrase}`;
  if (kind === "public") return new HookError(said);
  if (kind === "overflow") return new ModelError("the provider answered 400", said, "overflow");
  // An error is cut at 2,000 characters, and that falls inside the phrase.
  if (kind === "provider") return new ModelError("it failed", `${".".repeat(1970)} ${phrase} ${key}`);
  if (kind !== "odd") return form % 2 === 0 ? new Error(said) : fromFunctionNamed(key);
  const revoked = Proxy.revocable({}, {});
  revoked.revoke();
  const circular: Record<string, unknown> = { said };
  circular.self = circular;
  const oddities = [
    { password: phrase, [key]: 1 },
    { password: phrase },
    fromFunctionNamed(key),
    said,
    undefined,
    null,
    10n ** 30n,
    Symbol(said),
    revoked.proxy,
    circular,
    Object.create(null),
    Object.defineProperty(new Error(), "message", { get: () => fail(said) }),
    new DOMException(said, "AbortError"),
    new AggregateError([new Error(said)], said, { cause: said }),
  ];
  return oddities[form % oddities.length];
}

function fail(message: string): never {
  throw new Error(message);
}

/** As a tool would throw that evaluates the model's JavaScript. */
function fromFunctionNamed(name: string): Error {
  const error = new Error("failed");
  error.stack = `Error: failed\n    at ${name} (/srv/tool.js:1:1)`;
  return error;
}
