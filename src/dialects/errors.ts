import { ModelError } from "../models/model.ts";
import type { ProviderRefusal } from "../schema/events.ts";
import { isRecord, parseJson } from "../schema/json.ts";

// What a provider's error means: whether to try again, and what may be shown of it.

/**
 * A provider's message is never cut here, because the text filters come later and would not recognise half a key.
 * A message that is longer than this is left out whole.
 */
export const MAX_ERROR_CHARS: number = 1024 * 1024;
export const TOO_LONG = "(its message was too long to keep)";
/** A placeholder key such as `x` is hidden only where it is a whole word, or no message would stay readable. */
const MIN_REAL_KEY = 8;
const MAX_DEPTH = 8;
/** For an error's type or code, and for a header. */
const MAX_WORD_CHARS = 256;
const RETRY_HEADER = /^(?:retry-after(?:-ms)?|x-should-retry|(?:x-|anthropic-)?ratelimit(?:-[\w-]{1,64})?)$/;

const OVERFLOW = anyOf(
  /context[_ ](length|window|size|limit)[_ ](has been |is )?exceeded/, // OpenAI's code, llama.cpp
  /exceed\w*[_ ].{0,40}context[_ ](length|window|size|limit)/, // OpenAI, Anthropic, llama.cpp, Ollama
  /maximum (context|prompt|model) length/, // OpenAI, DeepSeek, Mistral, OpenRouter, vLLM, xAI
  /(prompt|input) (is )?too long/, // Anthropic, Bedrock, Ollama
  /(longer|greater|larger) than the .{0,20}context (length|size)|context length (is|of) only/, // SGLang, LM Studio, vLLM
  /input token count.{0,40}exceeds|prompt token count.{0,40}exceeds/, // Gemini, Copilot
  /reduce the length of the (messages|prompt|input)/, // Groq, Cerebras
  /exceeded model token limit|range of input length|maximum allowed input length|context window exceeds/, // Kimi, Qwen, MiniMax
  /too many (input )?tokens:|`inputs` tokens \+ `max_new_tokens`/, // Cohere, TGI
);
/** vLLM's refusal of a limit on the output that is more than the input leaves of the window. */
export const LIMIT_TOO_LARGE: RegExp =
  /max_(?:completion_)?tokens' is too large(?:.{0,80}length is (\d+) tokens and your request has (\d+))?|tokens=\d+ cannot be greater than max_model_len/i;
/** With less room than this for an answer, it is the input that is too large. */
const MIN_ANSWER_TOKENS = 256;
const FLAGGED = anyOf(
  /content[_ ](filter|policy|management policy)|invalid_prompt|flagged (as|by|for)/, // OpenAI, Azure, OpenRouter
  /content exists risk|inappropriate content|data_inspection_failed|considered high risk/, // DeepSeek, Qwen, Kimi
  /prohibited_content|violates usage guidelines/, // Gemini, xAI
);
const NO_FILES = anyOf(
  /(images?|image_url|vision|multi-?modal|pdf|file|document)( inputs?| content)? (is |are )?(not |un|only )supported/,
  /(not|n't|that) support (image|vision|multi-?modal|pdf|file|document)|not a multi-?modal model/,
  /unsupported (image|file|content)|(failed|unable) to (load|decode|process) (the )?(input )?image/,
);
const BUSY_TYPE =
  /^(overloaded|rate_limit|api|server|timeout|unavailable)_error$|^(rate_limit_exceeded|server_is_overloaded|slow_down|service_unavailable\w*|408|429|5\d\d)$/;

function anyOf(...patterns: RegExp[]): RegExp {
  return new RegExp(patterns.map(({ source }) => source).join("|"), "i");
}

/** A failure that may not happen again: a busy provider, or a failed connection. */
export class TransientError extends ModelError {
  /** What the provider asked for, if it did. */
  waitMs: number | undefined;
}

/** Whether an error's words say that the provider will never take this request. */
export function kindOf(words: string): ModelError["kind"] {
  const start = words.slice(0, 8192);
  const tooLarge = LIMIT_TOO_LARGE.exec(start);
  if (tooLarge) return Number(tooLarge[2]) + MIN_ANSWER_TOKENS > Number(tooLarge[1]) ? "overflow" : undefined;
  if (OVERFLOW.test(start)) return "overflow";
  return FLAGGED.test(start) ? "flagged" : NO_FILES.test(start) ? "rejected" : undefined;
}

/** The words in an error, decoded, in any of the shapes that providers and runtimes give one. */
export function describe(error: unknown, depth = 0): string {
  if (typeof error === "string") return describeBody(error, depth + 1);
  if (depth > MAX_DEPTH) return "";
  const inner = (value: unknown): string => describe(value, depth + 1);
  if (Array.isArray(error)) return error.map(inner).filter(Boolean).join("; ");
  if (error instanceof Error) return [error.message, inner(error.cause)].filter(Boolean).join(": ");
  if (!isRecord(error)) return "";
  const { loc, metadata, type, code } = error;
  // Mistral and vLLM say where the fault is in `loc`. OpenRouter has the real provider's error in `metadata.raw`.
  const place = Array.isArray(loc) && loc.filter((step) => typeof step !== "object").join(".");
  const words = [inner(error.error), inner(error.message || error.detail || error.msg)].filter(Boolean).join(": ");
  return [place, words || inner(type || code), isRecord(metadata) && inner(metadata.raw)].filter(Boolean).join(": ");
}

export function describeBody(body: string, depth = 0): string {
  if (depth > MAX_DEPTH || !/^\s*["[{]/.test(body)) return body;
  try {
    const parsed: unknown = JSON.parse(body);
    return describe(parsed, depth) || listed(parsed, depth);
  } catch {
    return body;
  }
}

/** JSON of an unknown shape as `key: value`, with no escapes to hide a secret from the filters. */
function listed(value: unknown, depth: number): string {
  if (typeof value !== "object" || value === null) return String(value);
  if (depth > MAX_DEPTH) return "";
  return Object.entries(value)
    .map(([key, child]) => (Array.isArray(value) ? "" : `${key}: `) + listed(child, depth + 1))
    .join(", ");
}

/** An error that came inside a stream, where no status says what kind it is. */
export function reportedError(error: unknown): ModelError {
  const summary = "the provider reported an error";
  const words = describe(error);
  const outer = isRecord(error) ? error : {};
  const { type, code, status, statusCode } = isRecord(outer.error) ? outer.error : outer;
  const labels = [type, code, status, statusCode].filter((label) => typeof label !== "object").map(String);
  const kind = labels.includes("429") ? undefined : kindOf(`${labels.join(" ")} ${words}`);
  const isBusy =
    !kind && (labels.some((label) => BUSY_TYPE.test(label)) || /overloaded|insufficient_system/i.test(words));
  const refused = labels.some((label) => /^(400|413|415|422|invalid_request_error|invalid_image\w*)$/.test(label));
  const failure = isBusy
    ? new TransientError(summary, words)
    : new ModelError(summary, words, kind ?? (refused ? "rejected" : undefined));
  const stated = labels.map((label) => (/^[45]\d\d$/.test(label) ? Number(label) : STATUSES.get(label))).find(Boolean);
  return withRefusal(failure, stated ?? (kind ? 400 : isBusy ? 503 : 502), outer);
}

/** The status that an error of each type or code has when it comes before a stream. */
const STATUSES = new Map([
  ["invalid_request_error", 400],
  ["authentication_error", 401],
  ["permission_error", 403],
  ["not_found_error", 404],
  ["request_too_large", 413],
  ["rate_limit_error", 429],
  ["rate_limit_exceeded", 429],
  ["insufficient_quota", 429],
  ["api_error", 500],
  ["server_error", 500],
  ["timeout_error", 504],
  ["overloaded_error", 529],
]);

/** Notes how the provider refused a call. `body` is its error, or has that under `error`. */
function withRefusal<T extends ModelError>(
  failure: T,
  status: number,
  body: unknown,
  headers: ProviderRefusal["headers"] = {},
): T {
  const [outer] = [body].flat();
  const error = isRecord(outer) && isRecord(outer.error) ? outer.error : isRecord(outer) ? outer : {};
  const fields: ProviderRefusal["fields"] = {};
  for (const key of ["type", "code", "param"]) {
    const value = error[key];
    if (typeof value === "string" && value.length <= MAX_WORD_CHARS && value !== "error") fields[key] = value;
  }
  if (failure.kind === "overflow") fields.kind = "overflow";
  failure.refusal = { status, fields, headers };
  return failure;
}

export function unfinished(): ModelError {
  return new ModelError("the provider's stream ended without a finish");
}

/** Anthropic could not make the model's calls fit their schemas, so none of them may run. */
export function unenforced(): ModelError {
  return new ModelError("the model's call did not fit its schema (schema_enforcement_failed)");
}

/** The same failure, with none of `secrets` in it. */
export function publishable(error: ModelError, secrets: readonly string[]): ModelError {
  let text = error.message.slice(error.summary.length + ": ".length).trim();
  if (text.length > MAX_ERROR_CHARS) text = TOO_LONG;
  for (const secret of secrets) {
    const word = secret.length < MIN_REAL_KEY && new RegExp(`(?<!\\w)${secret.replace(/\W/g, "\\$&")}(?!\\w)`, "g");
    text = text.replaceAll(word || secret, "[REDACTED]");
  }
  const shown = new ModelError(error.summary, text, error.kind);
  const isClear = ([, word]: [string, string]) =>
    !secrets.some((secret) => secret.length >= MIN_REAL_KEY && word.includes(secret));
  const clear = (words: Record<string, string>) => Object.fromEntries(Object.entries(words).filter(isClear));
  const { refusal } = error;
  if (refusal) shown.refusal = { ...refusal, fields: clear(refusal.fields), headers: clear(refusal.headers) };
  return shown;
}

const REJECTIONS = [400, 413, 415, 422];

type Header = (name: string) => string | null | undefined;

export function statusError(
  response: { status: number; header: Header; headerNames(): Iterable<string> },
  body: string,
): ModelError {
  const { status, header } = response;
  const summary = `the provider answered ${status}`;
  const words = describeBody(body);
  // A rate limit speaks of too many tokens as well. The body is searched too, for the error's code.
  const stated = status === 429 ? undefined : (kindOf(words) ?? kindOf(body));
  const told = header("x-should-retry");
  const isTransient =
    told === "true" || (told !== "false" && !stated && (status === 408 || status === 429 || status >= 500));
  const kind = stated ?? (REJECTIONS.includes(status) ? "rejected" : undefined);
  const failure = isTransient
    ? Object.assign(new TransientError(summary, words, kind), { waitMs: askedWait(header) })
    : new ModelError(summary, words, kind);
  const named = [...response.headerNames()]
    .filter((name) => RETRY_HEADER.test(name))
    .map((name) => [name, header(name) ?? ""] as const);
  const headers = named.filter(([, value]) => value.length <= MAX_WORD_CHARS && /^[ -~]+$/.test(value));
  return status < 400 ? failure : withRefusal(failure, status, parseJson(body), Object.fromEntries(headers));
}

function askedWait(header: Header): number | undefined {
  const after = header("retry-after") || undefined;
  const readings = [
    Number(header("retry-after-ms") || undefined),
    Number(after) * 1000,
    Date.parse(after ?? "") - Date.now(),
  ];
  return readings.find((ms) => !Number.isNaN(ms));
}
