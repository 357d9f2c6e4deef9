import type { ToolSpec } from "../../models/model.ts";
import { isRecord, type Json, type JsonObject } from "../../schema/json.ts";
import { chunkings } from "../../testing/check-chunking.ts";
import type { ScriptedReply } from "../../testing/scripted-model.ts";
import type { ToolContext } from "../../tools/tool.ts";

/** What the user, the model and a tool do in one run. The last part that is given holds the secret. */
export interface Scene {
  input?: string;
  reply?: ScriptedReply;
  tool?(ctx: ToolContext): unknown;
}

/** One way for a secret to come into a run. */
export interface Probe {
  channel: string;
  /** Which tool or shape, where a channel has several probes. */
  detail?: string;
  /**
   * The secret comes from the provider, so the provider is not checked for it: it is not sent back, or cannot be
   * masked.
   */
  fromProvider?: true;
  /** The scenes to run. The first is the simplest, and is also used for the control run. */
  scenes(secret: string): Scene[];
}

const BEFORE = "Here it is: ";
const AFTER = " and that is all.";
const sentence = (secret: string) => BEFORE + secret + AFTER;

/** A result in the shape of the shell's, which is the one that hooks most often take apart. */
export const shellResult = (stdout = ""): JsonObject => ({ exitCode: 0, stdout, stderr: "" });

/** The secret whole, and then in every chunking, between two texts. */
function cuts(before: string, secret: string, after: string): string[][] {
  return [[secret], ...chunkings(secret)].map((pieces) =>
    pieces.map((piece, i) => (i === 0 ? before : "") + piece + (i === pieces.length - 1 ? after : "")),
  );
}

/** The probes in which no tool runs. */
export function modelProbes(toolDeltas: boolean): Probe[] {
  return [
    { channel: "input", scenes: (secret) => [{ input: sentence(secret) }] },
    {
      channel: "text",
      fromProvider: true,
      scenes: (secret) => cuts(BEFORE, secret, AFTER).map((text) => ({ reply: { text } })),
    },
    {
      channel: "reasoning",
      fromProvider: true,
      scenes: (secret) => cuts(BEFORE, secret, AFTER).map((reasoning) => ({ reply: { reasoning, text: "Done." } })),
    },
    {
      channel: "text cut off",
      fromProvider: true,
      scenes: (secret) =>
        Array.from({ length: secret.length }, (_, lost) => ({
          reply: { text: BEFORE + secret.slice(0, secret.length - lost), error: "the connection was lost" },
        })),
    },
    { channel: "model error", fromProvider: true, scenes: (secret) => [{ reply: { error: sentence(secret) } }] },
    { channel: "tool name", fromProvider: true, scenes: (secret) => [{ reply: { calls: [{ name: secret }] } }] },
    {
      channel: "tool input",
      detail: "not JSON",
      // Without `toolDeltas` nothing sees how the arguments were split, so one chunking is enough.
      scenes: (secret) =>
        cuts(`{"text": "${BEFORE}`, secret, AFTER)
          .slice(0, toolDeltas ? undefined : 1)
          .map((pieces) => ({ reply: { calls: [{ name: "unknown", arguments: pieces }] } })),
    },
  ];
}

/** The probes for one tool. Every tool is probed, because a hook may match only some of them. */
export function toolProbes({ name, parameters }: ToolSpec): Probe[] {
  const call = (input: Json): ScriptedReply => ({ calls: [{ name, input }] });
  const given = (detail: string, input: (secret: string) => Json): Probe => ({
    channel: "tool input",
    detail: `${name}, ${detail}`,
    scenes: (secret) => [{ reply: call(input(secret)) }],
  });
  const running = (channel: string, detail: string, act: (secret: string, ctx: ToolContext) => unknown): Probe => ({
    channel,
    detail: `${name}, ${detail}`,
    scenes: (secret) => [{ reply: call(sample(parameters, "example")), tool: (ctx) => act(secret, ctx) }],
  });
  const fields = (text: string) => Object(sample(parameters, text));
  return [
    given("as a value", (secret) => ({ ...fields(sentence(secret)), note: sentence(secret) })),
    given("as a key", (secret) => ({ ...fields("example"), [secret]: true })),
    running("tool result", "as text", sentence),
    running("tool result", "as a value", (secret) => shellResult(sentence(secret))),
    running("tool result", "as a key", (secret) => ({ ...shellResult(), [secret]: true })),
    running("tool error", "thrown", (secret) => Promise.reject(new Error(sentence(secret)))),
    running("custom event", "emitted", (secret, ctx) => ctx.emit("progress", { text: sentence(secret) })),
  ];
}

/** A value in the shape of a JSON Schema, with `text` for its strings, so that a hook finds the fields that it reads. */
export function sample(schema: unknown, text: string): Json {
  if (!isRecord(schema)) return text;
  const first = (list: unknown) => (Array.isArray(list) ? list[0] : undefined);
  const fixed = schema.const ?? first(schema.enum);
  if (fixed !== undefined) return fixed as Json;
  const branch = first(schema.anyOf ?? schema.oneOf ?? schema.allOf);
  if (branch) return sample(branch, text);
  switch (first(schema.type) ?? schema.type) {
    case "object":
      return Object.fromEntries(
        Object.entries(schema.properties ?? {}).map(([key, part]) => [key, sample(part, text)]),
      );
    case "array":
      return [sample(schema.items, text)];
    case "number":
    case "integer":
      return 1;
    case "boolean":
      return false;
    default:
      return text;
  }
}
