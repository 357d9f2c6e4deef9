import type { RunHooks } from "../hooks/run-hooks.ts";
import { type Json, type JsonObject, jsonText } from "../schema/json.ts";
import { jsonTextInSteps, slicedIfHeavy, spend } from "../util/large-json.ts";
import { inSlices, isStepDue, type Steps } from "../util/pace.ts";
import { clearOf } from "../util/safe-cut.ts";

// A filter or a mask knows a secret only when it is whole. So where text must be cut before one of them has seen it, the
// cut is moved clear of what they guard.

/** How far a secret is looked for on each side of a cut. */
const CUT_MARGIN = 64 * 1024;
/** How far a cut moves to get out of a word. */
const MAX_WORD_LENGTH = 256;
const BETWEEN_WORDS = /[\s"'`,;<>()[\]{}]/;

/** Moves a cut so that it splits no secret. The text that is kept is on the side `kept`, and only ever gets shorter. */
export async function moveCut(hooks: RunHooks, text: string, at: number, kept: "before" | "after"): Promise<number> {
  const from = Math.max(0, at - CUT_MARGIN);
  const secrets = await hooks.findSecrets(text.slice(from, at + CUT_MARGIN));
  // If some guard has no `findSecrets`, the cut also moves to the edge of a word.
  const cut = (hooks.guardsModelBlindly ? betweenWords(text, at, kept === "before" ? -1 : 1) : at) - from;
  return from + clearOf(secrets, cut, kept);
}

function betweenWords(text: string, at: number, step: number): number {
  for (let cut = at; Math.abs(cut - at) <= MAX_WORD_LENGTH; cut += step) {
    if (BETWEEN_WORDS.test(text.charAt(cut - 1) + text.charAt(cut))) return cut;
  }
  return at;
}

/** A tool's output that is over the limit becomes the start of its text, and a marker. No secret is split. */
export async function cutResult(hooks: RunHooks, output: Json, maxBytes: number): Promise<Json> {
  const text = await textOf(output, maxBytes + CUT_MARGIN);
  const cut = planCut(text, maxBytes);
  return cut ? text.slice(0, await moveCut(hooks, text, cut.at, "before")) + cut.marker : output;
}

/**
 * `cutResult` for the copy that the model will be sent. Hooks that guard the model are shown more than the limit, so that
 * they see the whole of a secret that crosses it. In JSON text a value is not labelled by its place, so before the cut
 * they may read what it will keep.
 */
export async function cutForModel(hooks: RunHooks, output: Json, maxBytes: number): Promise<Json> {
  if (!hooks.guardsModel) return cutResult(hooks, output, maxBytes);
  if (!planCut(await textOf(output, maxBytes), maxBytes)) return output;
  const shownBytes = maxBytes + CUT_MARGIN;
  await hooks.readBeforeCut(await inSlices(headOf(output, { chars: shownBytes, spare: SPARE_CHARS })));
  return cutResult(hooks, output, shownBytes);
}

/** An output's text, which may stop once it is longer than `enough`. */
const textOf = (output: Json, enough: number) => slicedIfHeavy(output, jsonTextInSteps(output, enough));

/** How much is kept, past the cut, of the objects that it falls in. A label may follow its value. */
const SPARE_CHARS = 4096;

/** As much of a value as makes `room.chars` of JSON, escapes aside, and the short members that follow that in an object. */
function* headOf(value: Json, room: { chars: number; spare: number }): Steps<Json> {
  if (typeof value !== "object" || value === null) {
    const kept = typeof value === "string" ? value.slice(0, Math.max(room.chars, 0)) : value;
    room.chars -= typeof kept === "string" ? kept.length + '""'.length : String(kept).length;
    return kept;
  }
  room.chars -= "[]".length;
  const isList = Array.isArray(value);
  const head: [string, Json][] = [];
  for (const key of isList ? value.keys() : Object.keys(value)) {
    const member = (value as JsonObject)[key] as Json;
    const name = isList ? "" : String(key);
    if (room.chars > 0) {
      room.chars -= (isList ? 0 : `"${name}":`.length) + Math.min(head.length, 1);
      head.push([name, yield* headOf(member, room)]);
    } else if (isList || room.spare < 0) break;
    else if (spend(room.spare, member, 1) >= 0) {
      room.spare = spend(room.spare - name.length, member, 1);
      head.push([name, member]);
    } else room.spare -= name.length + 1;
    if (isStepDue()) yield;
  }
  return isList ? head.map(([, member]) => member) : Object.fromEntries(head);
}

/** `cutResult` for an output that has passed the hooks, and so may be cut anywhere. */
export function cutGuardedResult(output: Json, maxBytes: number): Json {
  const text = jsonText(output);
  const cut = planCut(text, maxBytes);
  return cut ? text.slice(0, cut.at) + cut.marker : output;
}

function planCut(text: string, maxBytes: number): { at: number; marker: string } | undefined {
  const MAX_BYTES_PER_UNIT = 3;
  if (text.length * MAX_BYTES_PER_UNIT <= maxBytes) return undefined;
  const unitsIn = (bytes: number) => new TextEncoder().encodeInto(text, new Uint8Array(Math.max(0, bytes))).read;
  if (unitsIn(maxBytes) === text.length) return undefined;
  const marker = `\n[truncated: cut to ${maxBytes} bytes]`;
  return { at: unitsIn(maxBytes - marker.length), marker };
}
