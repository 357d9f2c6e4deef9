import { isTextFile } from "../../hooks/map-text.ts";
import type { HookContext } from "../../hooks/types.ts";
import type { MessageFile } from "../../schema/files.ts";
import type { Json } from "../../schema/json.ts";
import { givenParts, type Part } from "../../schema/parts.ts";
import { inputMessages, type Returned, type RunRequest } from "../../schema/requests.ts";
import { lazy } from "../../util/async.ts";
import { base64ToTextInSteps } from "../../util/large-text.ts";
import { inSlices, isStepDue, type Steps } from "../../util/pace.ts";
import type { NativePlan } from "./state.ts";

/** What a caller sent with one request, before any hook. Nothing of the agent's or from the store belongs here. */
export interface Sent extends Partial<Pick<RunRequest, "input" | "instructions">> {
  /** A protocol's messages, in place of an input that has more or fewer than the request had. */
  messages?: readonly { parts: readonly Part[] }[];
  results?: readonly Returned[];
  /** Under passthrough, the request's fields and its parts' own count too. */
  native?: Pick<NativePlan, "fields">;
}

/** `ctx.sentTexts`. Nothing is read until a hook asks. */
export function sentTextsOf(sent: Sent): HookContext["sentTexts"] {
  return lazy(async () => Object.freeze(await inSlices(listSent(sent))));
}

/** Every string, key and number of what was sent, and the text of each text file. */
function* listSent({ instructions, input = [], messages = [], results = [], native }: Sent): Steps<string[]> {
  const texts: string[] = [];

  yield* add(texts, instructions);
  yield* add(texts, native?.fields);
  for (const message of inputMessages(input)) {
    const { content, files, toolCalls = [] } = message;
    if (native) yield* addNative(texts, givenParts(message));
    yield* add(texts, content);
    yield* addFiles(texts, files);
    for (const call of toolCalls) {
      yield* add(texts, call.input);
      yield* addResult(texts, call);
      if (native) yield* addNative(texts, givenParts(call));
    }
  }
  for (const { parts } of messages) {
    if (native) yield* addNative(texts, parts);
    for (const part of parts) {
      if (part.type === "file") yield* addFiles(texts, [part.file]);
      else if (part.type === "call") yield* add(texts, part.call.input);
      else if (part.type === "result") yield* add(texts, part.output);
      else if (part.type !== "opaque") yield* add(texts, part.text);
    }
  }
  for (const result of results) yield* addResult(texts, result);
  return texts;
}

function* add(texts: string[], value: Json | undefined): Steps<void> {
  if (Array.isArray(value)) for (const element of value) yield* add(texts, element);
  else if (typeof value === "object" && value !== null) {
    for (const key of Object.keys(value)) {
      texts.push(key);
      yield* add(texts, value[key]);
    }
  } else if (typeof value === "number" || (typeof value === "string" && value !== "")) texts.push(String(value));
  if (isStepDue()) yield;
}

function* addFiles(texts: string[], files: readonly MessageFile[] = []): Steps<void> {
  for (const file of files) {
    yield* add(texts, file.name);
    try {
      if (isTextFile(file)) texts.push(yield* base64ToTextInSteps(file.data));
    } catch {
      // An old file in a history is not refused for being unreadable, and then it has no text.
    }
  }
}

function* addResult(texts: string[], { output, error, files }: Returned): Steps<void> {
  yield* add(texts, error ?? output);
  yield* addFiles(texts, files);
}

function* addNative(texts: string[], parts: readonly Part[] = []): Steps<void> {
  for (const part of parts) yield* add(texts, [part.native?.fields ?? null, part.native?.message ?? null]);
}
