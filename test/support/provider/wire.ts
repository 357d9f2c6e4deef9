// What the mock provider's three protocols have in common.

import type { IncomingHttpHeaders } from "node:http";
import { noise } from "../secrets.ts";

// biome-ignore lint/suspicious/noExplicitAny: the mock carries fields that no type knows, and tests reach into them
export type Json = any;

/** Cuts a text into deltas. */
export type Cut = (text: string) => string[];

export interface Wire {
  /** What the real provider would refuse in a request. `given` has the mock's earlier responses. */
  faults(body: Json, given: Json[], headers: IncomingHttpHeaders): Iterable<string>;
  /** The events that add up to a response. */
  stream(whole: Json, cut: Cut, body: Json): Iterable<Json>;
  error(status: number, message: string): Json;
}

/** An id such as OpenAI gives. It follows from `seed`, so that two runs of a script can be compared. */
export function hexId(prefix: string, seed: unknown): string {
  return `${prefix}_${noise(50, prefix + JSON.stringify(seed), "0123456789abcdef")}`;
}

/** The same for an id in mixed case. */
export function mixedId(prefix: string, seed: unknown): string {
  return prefix + noise(24, prefix + JSON.stringify(seed));
}

export function openaiError(status: number, message: string): Json {
  if (status === 429) return { error: { message, type: "requests", param: null, code: "rate_limit_exceeded" } };
  return { error: { message, type: status < 500 ? "invalid_request_error" : "server_error", param: null, code: null } };
}
