// Compares what the provider was sent in two runs of one client.

import type { Json, ProviderRequest } from "../../test/support/provider.ts";
import { historyOf, isConversation } from "./model.ts";

export interface Traffic {
  requests: Pick<ProviderRequest, "headers" | "body">[];
  /** What the provider answered in the conversation. */
  replies: Json[];
}

const FORWARDED = ["anthropic-beta", "anthropic-version", "openai-beta"];
const OPAQUE = new Set(["id", "call_id", "signature", "encrypted_content"]);
const PLACEHOLDER = /<[A-Z\d_]+_(?:[\da-f]{6}){1,2}>/g;

/** Ids that a client draws: of a session or an item, and of the device. */
const DRAWN = /[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|(?<=device_id\\":\\")[\da-f]{64}/g;
/** Times that Codex reports. */
const MEASURED = /(?<=Wall time |_unix_ms\\":)[\d.]+/g;

const isObject = (value: unknown): value is Record<string, Json> => typeof value === "object" && value !== null;
const byKey = ([a]: [string, unknown], [b]: [string, unknown]) => (a < b ? -1 : 1);
const sortKeys = (_: string, value: Json) =>
  isObject(value) && !Array.isArray(value) ? Object.fromEntries(Object.entries(value).sort(byKey)) : value;

/** The ids, signatures and encrypted content in a reply, each with its path. */
function opaqueValues(value: Json, path: string): [value: string, path: string][] {
  if (!isObject(value)) return [];
  return Object.entries(value).flatMap(([key, inner]) =>
    OPAQUE.has(key) ? [[inner, `${path}.${key}`]] : opaqueValues(inner, `${path}.${key}`),
  );
}

/**
 * The requests, with a name in place of each value that differs from run to run. What the provider gave is named after
 * its place in the replies, and a drawn id is numbered, so that one which is changed or swapped still shows.
 */
function normalise({ requests, replies }: Traffic): Json[] {
  // A request for a title races with the conversation's first.
  const ordered = [...requests.filter(isConversation), ...requests.filter((request) => !isConversation(request))];
  const kept = ordered.map(({ headers, body }) => ({
    headers: Object.fromEntries(FORWARDED.map((name) => [name, headers[name]])),
    body,
  }));
  let json = JSON.stringify(kept, sortKeys).replace(MEASURED, "0");
  for (const [value, path] of opaqueValues(replies, "replies")) json = json.replaceAll(value, `{${path}}`);
  const drawn = [...new Set(json.match(DRAWN))];
  return JSON.parse(json.replace(DRAWN, (id) => `{id ${drawn.indexOf(id)}}`));
}

/**
 * Puts values in place of a text's placeholders. A new placeholder means what the direct run has in its place, if the
 * rest of the line is the same, and must mean that from then on.
 */
function unmask(direct: string, masked: string, meanings: Map<string, string>): string {
  const plain = direct.split("\n");
  for (const [index, line] of masked.split("\n").entries()) {
    const placeholders = line.match(PLACEHOLDER) ?? [];
    if (placeholders.every((placeholder) => meanings.has(placeholder))) continue;
    const around = line.split(PLACEHOLDER).map((part) => part.replace(/[^\w\s]/g, "\\$&"));
    const values = new RegExp(`^${around.join("(.+?)")}$`).exec(plain[index] ?? "")?.slice(1) ?? [];
    for (const [at, placeholder] of placeholders.entries()) {
      if (values[at] && !meanings.has(placeholder)) meanings.set(placeholder, values[at]);
    }
  }
  return masked.replace(PLACEHOLDER, (placeholder) => meanings.get(placeholder) ?? placeholder);
}

/** Two values, from a little before the first character at which they part. */
export function contrast(direct: unknown, through: unknown): string {
  const [a = "nothing", b = "nothing"] = [JSON.stringify(direct), JSON.stringify(through)];
  const at = a.split("").findIndex((character, index) => character !== b[index]);
  const from = Math.max(0, at - 40);
  const excerpt = (text: string) => `${from ? "…" : ""}${text.slice(from, from + 160)}`;
  return `\n    direct:  ${excerpt(a)}\n    through: ${excerpt(b)}`;
}

function* differences(direct: Json, through: Json, path: string, meanings: Map<string, string>): Iterable<string> {
  if (isObject(direct) && isObject(through) && Array.isArray(direct) === Array.isArray(through)) {
    for (const key of Object.keys({ ...direct, ...through })) {
      const step = Array.isArray(direct) ? `[${key}]` : `.${key}`;
      yield* differences(direct[key], through[key], path + step, meanings);
    }
    return;
  }
  const bothText = typeof direct === "string" && typeof through === "string";
  const restored = bothText ? unmask(direct, through, meanings) : through;
  if (direct !== restored) yield path + contrast(direct, restored);
}

/** Each difference by its JSON path, and the values that placeholders stood for. */
export function compareRequests(direct: Traffic, through: Traffic): { differences: string[]; masked: string[] } {
  const meanings = new Map<string, string>();
  const found = [...differences(normalise(direct), normalise(through), "requests", meanings)];
  return { differences: found, masked: [...meanings.values()] };
}

/** A request's fields and then its history, as text with the keys in their order. Cache marks move, and are left out. */
function piecesOf(body: Json): Map<string, string> {
  const name = body.messages ? "messages" : "input";
  const fields = Object.entries(body).filter(([key]) => key !== name);
  const history = historyOf(body).map((item, index): [string, Json] => [`${name}[${index}]`, item]);
  const unmarked = (key: string, value: Json) => (key === "cache_control" ? undefined : value);
  return new Map([...fields, ...history].map(([path, value]) => [path, JSON.stringify(value, unmarked)]));
}

/** Where a request does not repeat the one before it, though the direct run's does. That spoils a provider's cache. */
export function brokenPrefixes(direct: Traffic, through: Traffic): string[] {
  const pieces = ({ requests }: Traffic) => requests.filter(isConversation).map(({ body }) => piecesOf(body));
  const [expected, actual] = [pieces(direct), pieces(through)];
  return actual.flatMap((request, index) =>
    [...(expected[index - 1] ?? [])]
      .filter(([path, text]) => expected[index]?.get(path) === text)
      .filter(([path]) => actual[index - 1]?.get(path) !== request.get(path))
      .map(([path]) => `requests[${index}].body.${path} is not as it was in the request before`),
  );
}
