import type { FinishReason, NativeEvent, ProviderRefusal } from "../schema/events.ts";
import { isRecord, type Json, type JsonObject } from "../schema/json.ts";
import type { Message, ModelSettings, ToolChoice } from "../schema/messages.ts";
import type { Part } from "../schema/parts.ts";
import type { Auth } from "../schema/scope.ts";
import type { Protocol } from "../schema/terms.ts";
import type { Usage } from "../schema/usage.ts";

export interface Model {
  /** Published in `run.start`. */
  readonly name: string;
  /** Who serves it, as OpenTelemetry's `gen_ai.provider.name` has it. */
  readonly provider?: string;
  /** What it costs, if its provider does not say. Without this, it is looked up in the price list. */
  readonly price?: Price;
  /** The URL of its API, by which the price list knows whose prices apply. */
  readonly apiUrl?: string;
  /** The models that it passes its calls to, each of which has a price of its own. */
  readonly delegates?: readonly Model[];
  /** The wire format that it speaks to its provider, if that is one which the gateway serves. */
  readonly protocol?: Protocol;
  /** The settings that its protocol has no field for. A caller who sends one is told. */
  readonly unusedSettings?: readonly (keyof ModelSettings)[];
  /** Those of these settings that its provider is known to refuse, and that it leaves out. */
  refusedSettings?(settings: ModelSettings): readonly (keyof ModelSettings)[];
  /** Whether it can be sent a file of this media type. Without this method, it can be sent any. */
  takesFile?(mediaType: string): boolean;
  /**
   * Makes one call, and yields the events of each network read as one batch. It reads no further until the
   * next batch is asked for. A stream that ends without a `finish` event is a failure.
   */
  stream(request: ModelRequest): AsyncIterable<ModelEvent[]>;
  /** Makes a vector of each text, for `POST /v1/embeddings`. */
  embed?(request: EmbeddingRequest): Promise<Embeddings>;
}

/** In US dollars for a million tokens. */
export interface Price {
  input: number;
  output: number;
  /** Input that is read from the provider's cache. The default is `input`. */
  cachedInput?: number | undefined;
  /** Input that is written to it. The default is `input`. */
  cacheWrite?: number | undefined;
}

/** What a call is counted and priced by. */
export type ModelInUse = Pick<Model, "name" | "provider" | "price" | "apiUrl" | "delegates">;

export function isModel(value: unknown): value is Model {
  return isRecord(value) && typeof value.name === "string" && typeof value.stream === "function";
}

export interface ModelRequest {
  /** `""` when the agent has none. */
  instructions: string;
  messages: readonly ModelMessage[];
  tools: readonly ToolSpec[];
  /** Absent means `auto`. */
  toolChoice?: ToolChoice;
  settings: ModelSettings;
  /**
   * The answer must be JSON that fits this schema. The runtime checks that it does, and sets `isRetry` when it asks
   * again for one that did not.
   */
  output?: { schema: JsonObject; isRetry?: boolean };
  /** Only when texts are to be embedded: the caller's other fields, such as `user`. */
  embeddingFields?: JsonObject;
  /** Aborted on cancel, on any failure of the run, and when the model has been silent for too long. */
  signal: AbortSignal;
  /** The most that one frame of the provider's stream may hold. */
  maxFrameBytes: number;
  monitor?: CallMonitor;
  /**
   * Gives who the run is for. The runtime adds it after the hooks, so none of them can change it. It is a function so
   * that a model which prints or forwards its request does not give away the claims.
   */
  caller?(): Auth;
  /** The longest wait before a retry that is worth making. `fallback` sets it while another model could answer. */
  maxRetryWaitMs?: number;
  /** The caller will be told of the provider's refusal, and decides for itself whether to try again. */
  relaysRefusals?: boolean;
  /** Under passthrough, and only for `aroundModel`: what else the provider is to be sent. */
  extras?: RequestExtras;
  /** Under passthrough, and only for a model of the caller's protocol. The runtime adds it after the hooks. */
  native?: NativeRequest;
}

export interface RequestExtras {
  /** Each string that is in no other field, once, with the key that it stands under. A hook may rewrite any `text`. */
  texts: { text: string; label?: string }[];
  /** How many files there are that no message has among its `files`, such as sound, or an image's URL. */
  files: number;
}

/** What a caller's request held beside its messages, in its own dialect. */
export interface NativeRequest {
  dialect: Protocol;
  /** The body, without its model, messages, system prompt and `stream`. */
  fields: JsonObject;
  headers: Record<string, string>;
  /** The system prompt and system messages, whose texts together are the request's `instructions`. */
  system: Part[];
  /** The tools that the caller declared, and runs. */
  tools: readonly ToolSpec[];
  /** The only names to offer, if `beforeRun` has chosen some. */
  offered: readonly string[] | null;
  /** Which settings are no longer what `fields` say, and whether `toolChoice` or `output` is not. */
  changed: readonly string[];
}

export interface EmbeddingRequest extends Pick<ModelRequest, "signal" | "maxFrameBytes" | "monitor" | "caller"> {
  input: string | string[];
  /** The caller's other fields, as OpenAI names them. */
  fields: JsonObject;
}

export interface Embeddings {
  /** A vector is in base64 if `fields.encoding_format` asked for that. They reach the caller with no hook between. */
  vectors: { index: number; embedding: number[] | string }[];
  /** If it is 0, it is estimated. */
  inputTokens: number;
  /** The provider's own figure, in US dollars. */
  cost?: number | undefined;
}

/** How a model tells the runtime what is going on while it yields nothing. */
export interface CallMonitor {
  /** `limits.modelIdleMs`: how much silence fails the call. */
  readonly idleMs: number;
  /** `limits.modelStallMs`: how long signs of life with no output may keep the call going. */
  readonly stallMs?: number;
  /** The provider has shown a sign of life, such as a ping. `isProgress` makes it count against `stallMs` as output does. */
  alive(isProgress?: boolean): void;
  /**
   * Time spent waiting for `pending`, such as a turn under `maxConcurrent`, is not silence. A run's budget is checked
   * when the wait ends, so look at the request's `signal` afterwards.
   */
  excuse<T>(pending: Promise<T>): Promise<T>;
  /** A model that stands for several says which one it is about to call. */
  using(model: ModelInUse): void;
  /**
   * One request is over, and the call goes on in another. It is priced by itself, and counted even if the call then fails.
   * The `finish` event still has the usage of them all.
   */
  spent?(usage: Usage): void;
  /** Writes a line in the log. It passes no filter, so it must not quote the provider. */
  warn(message: string): void;
}

/**
 * An assistant message made in this run carries the `state` of its `finish` event. A hook may have changed the
 * message since, so text and calls are always taken from the message itself. A call whose arguments were not JSON
 * has their text as its `input`.
 */
export type ModelMessage = Message & { state?: Json };

export interface ToolSpec {
  name: string;
  description: string;
  /** A JSON Schema. */
  parameters: JsonObject;
  /** The provider is to hold the model to that schema, if it can. */
  strict?: boolean;
}

export type ModelEvent =
  | { type: "text"; text: string }
  | { type: "reasoning"; text: string }
  /** Opens the step's next call. Calls are numbered from 0 in this order; the runtime makes their ids.
   * With `freeform`, the tool takes plain text, and the call's arguments are one JSON string.
   */
  | { type: "call"; name: string; freeform?: true }
  /** A piece of the JSON arguments of call number `index`. No pieces means `{}`. */
  | { type: "arguments"; index: number; text: string }
  /**
   * Only for a request with `native`: a reply, or a part of one, begins or ends, with what the provider says of it beyond
   * its text. A call has only an end, whose `name` is among its fields.
   */
  | { type: "native"; dialect: Protocol; edge: "start" | "end"; of: NativeEvent["of"] | "call"; fields: JsonObject }
  /** The last event. `state` is whatever the provider needs back within this run, such as signatures.
   * Only `aroundModel` sees it, and should pass it on unchanged. A count in `usage` that is 0 is estimated,
   * and its `cost` is taken as the provider's own figure.
   * `stopSequence` is the one of the request's that ended the reply.
   */
  | { type: "finish"; reason: FinishReason; usage: Usage; state?: Json; stopSequence?: string };

/** A failed model call. `message` may quote the provider, so it is published only through the hooks. */
export class ModelError extends Error {
  override readonly name = "ModelError";
  /** What happened, in words that are all hookline's own, such as `the provider answered 401`. Safe to log. */
  readonly summary: string;
  /**
   * `overflow`: the request is larger than the model's window. `flagged`: the provider's content policy forbids
   * something in it. `rejected`: the provider will not take it for another reason. The runtime may answer each by
   * sending less.
   */
  readonly kind: "overflow" | "flagged" | "rejected" | undefined;
  /** The call was made with a key that the caller brought: one of the strings in `auth.claims`. */
  declare hasCallersKey?: true;
  /** How the provider refused the call, if it did. Like `message`, it has passed no hook. */
  declare refusal?: ProviderRefusal;

  constructor(summary: string, providerMessage?: string, kind?: ModelError["kind"]) {
    super(providerMessage ? `${summary}: ${providerMessage}` : summary);
    this.summary = summary;
    this.kind = kind;
  }
}

export const silentFor = (ms: number): ModelError => new ModelError(`the model was silent for modelIdleMs (${ms} ms)`);

export const stalledFor = (ms: number): ModelError =>
  new ModelError(`the model gave signs of life but no output for modelStallMs (${ms} ms)`);

/** That the provider refuses the server's own key is the server's failure, and nothing that a caller could mend. */
export function callersRefusal({ refusal, hasCallersKey }: ModelError): ProviderRefusal | undefined {
  return (refusal?.status === 401 || refusal?.status === 403) && !hasCallersKey ? undefined : refusal;
}

/** A value of JSON takes far more memory and time than its text, so a limit in bytes is not enough. */
const MAX_JSON_VALUES = 1_000_000;

/** Gives a function that adds up the values of JSON in `what`, and throws once they are too many. */
export function valueCounter(what: string): (values: number) => void {
  let count = 0;
  return (values) => {
    count += values;
    if (count > MAX_JSON_VALUES) throw new ModelError(`${what} has more than ${MAX_JSON_VALUES} values of JSON`);
  };
}

export function isRefusal(error: unknown, kind: NonNullable<ModelError["kind"]>): error is ModelError {
  return error instanceof ModelError && error.kind === kind;
}
