import type { ModelMessage, NativeRequest } from "../../models/model.ts";
import type { MessageFile } from "../../schema/files.ts";
import { givenParts, LEADING, type Part, type PartOf, partsOf, partsOfType } from "../../schema/parts.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";
import { partsToSend } from "../fit/state.ts";
import {
  fitInput,
  NO_RESULT,
  RESULT_FILES,
  resultText,
  sortFiles,
  type TakesFile,
  type ToolMessage,
} from "../fit/turns.ts";
import { asText, type Entry, textParts } from "../wire.ts";

// Hooks see a history with each result beside its call, and the system messages apart. This puts it back in the order that its
// caller sent, with whatever the hooks and the run have added in between.

export interface EntryRules {
  takesFile: TakesFile;
  /** The protocol lets a result hold images. */
  richResults: boolean;
  /** The protocol lets a call's input be any text. */
  textInputs: boolean;
  /** The agent's tools whose input the model sees wrapped. */
  wrapped: ReadonlySet<string>;
}

const placeOf = ({ parts: [first] }: Entry): number | undefined => first?.native?.at;

export function* arrange(messages: readonly ModelMessage[], native: NativeRequest, rules: EntryRules): Steps<Entry[]> {
  const entries = yield* entriesOf(messages, native.dialect, rules);
  // The latest comes first, so that the next to be written is at the end.
  const system = split(
    "system",
    native.system.filter((part) => part.native?.at !== LEADING),
  ).reverse();
  let results: Entry[] = [];
  const arranged: Entry[] = [];

  /** Writes the results and system messages that the caller had before this place. */
  function catchUp(place: number, allResults: boolean): void {
    const due = results.filter((entry) => allResults || (placeOf(entry) as number) < place);
    if (due.length > 0) results = results.filter((entry) => !allResults && (placeOf(entry) as number) >= place);
    while (system.length > 0 && (placeOf(system.at(-1) as Entry) as number) < place) due.push(system.pop() as Entry);
    for (const entry of due.sort((a, b) => (placeOf(a) as number) - (placeOf(b) as number))) arranged.push(entry);
  }

  // What the caller did not send goes just before the next thing that it did.
  const nextPlaces = entries.map(placeOf);
  for (let i = entries.length - 1; i >= 0; i--) nextPlaces[i] ??= nextPlaces[i + 1] ?? Infinity;
  for (const [i, entry] of entries.entries()) {
    const place = placeOf(entry);
    if (entry.role === "tool" && place !== undefined) results.push(entry);
    else {
      if (entry.role !== "tool")
        catchUp(nextPlaces[i] as number, place === undefined || results.length > MAX_OPEN_RESULTS);
      arranged.push(entry);
    }
    if (isStepDue()) yield;
  }
  catchUp(Infinity, true);
  return arranged;
}

/** No client leaves more calls than this unanswered behind a later message, and each is looked at for every such message. */
const MAX_OPEN_RESULTS = 1000;

/** One entry for each message on the wire, and for each run of items between those. */
function split(role: "system" | "user" | "assistant", parts: readonly Part[]): Entry[] {
  const entries: { role: typeof role; parts: Part[] }[] = [];
  for (const part of parts) {
    const { message, at } = part.native ?? {};
    const open = entries.at(-1)?.parts;
    const before = open?.at(-1)?.native?.at;
    // A gap in the places means that something stood between. If a hook removed that, the writers join the two sides.
    const isApart = message || (role !== "user" && at !== undefined && before !== undefined && at > before + 1);
    if (open && !isApart) open.push(part);
    else entries.push({ role, parts: [part] });
  }
  return entries;
}

/** The messages as entries in their own order. If a hook has parted a call from its result, a stand-in takes the other's place. */
function* entriesOf(messages: readonly ModelMessage[], dialect: string, rules: EntryRules): Steps<Entry[]> {
  const entries: Entry[] = [];
  const answered = new Set(messages.map((message) => message.role === "tool" && message.callId));
  const wireIds = new Map<string, string>();
  const withNative = new Set<string>();
  let heldFiles: Part[] = [];

  /** Adds a stand-in for a call that is gone. Gives the message that its result is to be written from. */
  function withCall(message: ToolMessage): ToolMessage {
    const { callId, name } = message;
    if (withNative.has(callId)) return message;
    if (!wireIds.has(callId))
      entries.push({
        role: "assistant",
        parts: [{ type: "call", author: "model", call: { callId, name, input: {} } }],
      });
    // The call no longer has the caller's id, so its result must not either. A copy has no parts, where that id is kept.
    return { ...message };
  }

  function addResult({ callId, parts, added }: FitResult): void {
    if (!rules.richResults) for (const file of added) heldFiles.push(file);
    entries.push({
      role: "tool",
      callId: wireIds.get(callId) ?? callId,
      parts: rules.richResults ? parts.concat(added) : parts,
    });
  }

  function releaseFiles(): void {
    if (heldFiles.length > 0) entries.push({ role: "user", parts: [...textParts(RESULT_FILES, "hook"), ...heldFiles] });
    heldFiles = [];
  }

  function withFitInput(part: Part): Part {
    if (part.type !== "call") return part;
    const { callId, name, input } = part.call;
    const { fields = {}, at } = part.native ?? {};
    wireIds.set(callId, asText(fields.call_id ?? fields.id) || callId);
    if (part.native) withNative.add(callId);
    const isAsGiven = at !== undefined || (rules.textInputs && part.native && !rules.wrapped.has(name));
    return isAsGiven ? part : { ...part, call: { callId, name, input: fitInput(input, rules.wrapped.has(name)) } };
  }

  for (const message of messages) {
    if (isStepDue()) yield;
    if (message.role === "tool") {
      addResult(yield* fitResult(withCall(message), dialect, rules));
      continue;
    }
    releaseFiles();
    let parts = partsIn(message, dialect);
    if (message.files?.length) {
      const { texts, added } = yield* sortParts(partsOfType(parts, "file"), rules);
      parts = parts
        .filter((part) => part.type !== "file" || part.native)
        .concat(textParts(texts.join("\n\n"), "hook"), added);
    }
    for (const entry of split(message.role, message.toolCalls ? parts.map(withFitInput) : parts)) entries.push(entry);
    for (const { callId, name } of message.toolCalls ?? []) {
      if (!answered.has(callId))
        addResult(yield* fitResult({ role: "tool", callId, name, ...NO_RESULT }, dialect, rules));
    }
  }
  releaseFiles();
  return entries;
}

interface FitResult {
  callId: string;
  /** The result, and then the caller's own files. */
  parts: Part[];
  added: Part[];
}

function* fitResult(message: ToolMessage, dialect: string, rules: EntryRules): Steps<FitResult> {
  const { callId, status } = message;
  const [given, ...files] = partsIn(message, dialect) as [PartOf<"result">, ...PartOf<"file">[]];
  const { own, texts, added } = files.length > 0 ? yield* sortParts(files, rules) : { own: [], texts: [], added: [] };
  const isAsSent = given.native && (status === "ok" || status === "error") && texts.length === 0;
  const result = isAsSent ? given : { ...given, output: [yield* resultText(given), ...texts].join("\n\n") };
  return { callId, parts: [result, ...own], added };
}

/** A caller's message has its own parts, and a reply of this run has its provider's. Another dialect's fields are left out. */
function partsIn(message: ModelMessage, dialect: string): Part[] {
  if (!givenParts(message)) return partsToSend(message, dialect);
  const parts: Part[] = [];
  for (const part of partsOf(message)) {
    if (part.type === "reasoning") continue;
    if (!part.native || part.native.dialect === dialect) parts.push(part);
    else if (part.type !== "opaque") parts.push({ ...part, native: undefined });
  }
  return parts;
}

/** The caller's `own` files go as they came. Those that were `added` are fitted as for any model, and may become `texts`. */
function* sortParts(
  files: readonly PartOf<"file">[],
  { takesFile }: EntryRules,
): Steps<{ own: Part[]; added: Part[]; texts: string[] }> {
  const others = files.flatMap(({ file, native }): MessageFile | [] => (native ? [] : file));
  const { texts, media } = others.length > 0 ? yield* sortFiles(others, takesFile) : { texts: [], media: [] };
  return {
    own: files.filter(({ native }) => native),
    added: media.map((file) => ({ type: "file", author: "hook", file })),
    texts,
  };
}
