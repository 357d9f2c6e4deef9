import { isModel, type Model } from "../../models/model.ts";
import { wrongField } from "../../schema/errors.ts";
import { isModelName, MODEL_NAME_RULE, matchLength } from "../../schema/model-names.ts";
import type { RouteProtocol } from "../../schema/terms.ts";
import { isPromise } from "../../util/async.ts";
import { unknownName } from "../../util/mistakes.ts";

/**
 * Makes the model of a name that a caller or `beforeRun` chose, or gives `undefined` to refuse the name. `protocol` is
 * that of the caller's route, if it is one of the gateway's.
 */
export type ModelFactory = (name: string, route: { protocol: RouteProtocol | undefined }) => Model | undefined;

/** Callers choose the names, so only this many of the models that were made for them are kept. */
const MAX_MADE = 256;

/** An agent's `models`. */
export class ModelTable {
  /** The keys that have a model. */
  readonly names: readonly string[];
  /** The keys that have a function. Each ends in `*`. */
  readonly patterns: readonly string[];
  readonly #exact = new Map<string, Model>();
  /** The longest pattern comes first. */
  readonly #factories: [pattern: string, make: ModelFactory][] = [];
  /** Requests share a model, and so its connections and its queue. The least recently used comes first. */
  readonly #made = new Map<string, Model>();

  constructor(entries: Record<string, Model | ModelFactory>) {
    for (const [key, value] of Object.entries(entries)) {
      if (typeof value === "function") this.#factories.push([key, value]);
      else this.#exact.set(key, value);
    }
    this.names = [...this.#exact.keys()];
    this.patterns = this.#factories.map(([pattern]) => pattern);
    this.#factories.sort(([a], [b]) => b.length - a.length);
  }

  get isEmpty(): boolean {
    return this.names.length + this.patterns.length === 0;
  }

  find(name: string, protocol: RouteProtocol | undefined): Model | undefined {
    try {
      return this.require(name, protocol);
    } catch {
      return undefined;
    }
  }

  /** Throws a `Refusal`. If a function has failed, that is its `cause`. */
  require(name: string, protocol: RouteProtocol | undefined): Model {
    const exact = this.#exact.get(name);
    if (exact) return exact;
    if (this.patterns.length > 0 && !isModelName(name)) throw wrongField("model", MODEL_NAME_RULE);
    const factory = this.#factories.find(([pattern]) => matchLength(pattern, name) > 0);
    if (!factory) throw wrongField("model", unknownName("model", name, [...this.names, ...this.patterns]));

    const key = `${protocol} ${name}`;
    const model = this.#made.get(key) ?? makeModel(...factory, name, protocol);
    this.#made.delete(key);
    this.#made.set(key, model);
    if (this.#made.size > MAX_MADE) this.#made.delete(this.#made.keys().next().value as string);
    return model;
  }
}

function makeModel(pattern: string, make: ModelFactory, name: string, protocol: RouteProtocol | undefined): Model {
  const refusal = (what: string) =>
    wrongField("model", `The model "${name}" is not served: the function of models["${pattern}"] ${what}`);
  let made: unknown;
  try {
    made = make(name, { protocol });
  } catch (cause) {
    // What it threw may quote a key, so that is not for the caller.
    throw Object.assign(refusal("threw; the server's log has more"), { cause });
  }
  if (isModel(made)) return made;
  if (!isPromise(made)) throw refusal("gave no model");
  made.then(undefined, () => {});
  throw refusal("gave a promise, and must give the model itself");
}
