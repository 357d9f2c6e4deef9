import type { Random } from "../test/support/random.ts";

// Ways to spoil a request that was good.

const TEXTS = [
  ...[
    "",
    " ",
    "0",
    "-1",
    "1.5",
    "1e99",
    "9".repeat(15),
    "9".repeat(400),
    "NaN",
    "null",
    "true",
    "[]",
    "a,b",
    "x".repeat(3000),
  ],
  ...["\0", "a\0b", "\ud800", "\udc00x", "\ufeff", "\u2028", "😀", "é", "a\r\nb", "'", '"', "\\", "%", "$1", "<b>"],
  ...[
    "__proto__",
    "constructor",
    "toString",
    "run_",
    "approval_",
    "approval_\0_x",
    "user",
    "assistant",
    "tool",
    "text",
  ],
];

const VALUES = [
  null,
  true,
  false,
  0,
  -1,
  0.5,
  2 ** 53,
  1e308,
  [],
  [null],
  [[]],
  {},
  { "": {} },
  [{}],
  { "\0": "\ud800" },
];

const KEYS = [
  ...["agent", "input", "threadId", "metadata", "onDisconnect", "background", "reason", "model", "stream", "tools"],
  ...["mode", "replace", "instructions", "settings", "toolChoice", "output", "schema", "$ref", "files", "mediaType"],
  ...["data", "results", "callId", "error", "title", "system", "tool_choice", "previous_response_id", "messageId"],
  ...["stream_options", "resume", "content", "parts", "approval", "toolCalls", "id", "__proto__", "constructor", "\0"],
];

/** Percent signs that decode to nothing, or to what is not UTF-8. */
const ESCAPES = ["%", "%zz", "%ff", "%c0%80", "%ed%a0%80", "%00", "%2f", "%25", "%0a"];

export const badUrlText = (random: Random): string =>
  random.chance(0.3) ? random.pick(ESCAPES) : encodeURIComponent(random.pick(TEXTS).toWellFormed());

/** `fetch` sends only bytes that a header may hold. */
export const badHeader = (random: Random): string => random.pick(TEXTS).replace(/[^ -~\xa0-\xff]/g, "\xff");

const badValue = (random: Random): unknown => random.pick<unknown>(random.chance(0.5) ? TEXTS : VALUES);

/** Replaces, removes or adds one thing, at any depth. */
function mutate(random: Random, value: unknown): unknown {
  if (typeof value !== "object" || value === null || random.chance(0.08)) return badValue(random);
  const entries = Object.entries(value);
  const at = random.below(entries.length);
  const [key, child] = entries[at] ?? [];
  if (key === undefined || random.chance(0.25)) entries.push([random.pick(KEYS), badValue(random)]);
  else if (random.chance(0.15)) entries.splice(at, 1);
  else entries[at] = [key, mutate(random, child)];
  return Array.isArray(value) ? entries.map(([, each]) => each) : Object.fromEntries(entries);
}

export function badBody(random: Random, good: unknown): string | Uint8Array<ArrayBuffer> {
  let value = mutate(random, good);
  while (random.chance(0.4)) value = mutate(random, value);
  const text = JSON.stringify(value);
  if (random.chance(0.75)) return text;
  const depth = random.pick([65, 1000, 50_000]);
  const at = random.below(text.length);
  return random.pick([
    () => text.slice(0, at),
    () => text + text,
    () => text.replace(/"[^"]*"(?=[,}])/, "[".repeat(depth) + "]".repeat(depth)),
    () => text + " ".repeat(200_000),
    () => new TextEncoder().encode(text).with(at, random.below(256)),
    () => new Uint8Array([0xff, 0xfe, ...new TextEncoder().encode(text)]),
    () => Uint8Array.from({ length: random.below(40) }, () => random.below(256)),
  ])();
}
