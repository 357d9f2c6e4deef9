import { type Json, jsonText } from "../schema/json.ts";

/** An output over the limit becomes the start of its text, and a marker. */
export function cutOutput(output: Json, maxBytes: number): Json {
  const text = jsonText(output);
  const MOST_BYTES_PER_UNIT = 3;
  if (text.length * MOST_BYTES_PER_UNIT <= maxBytes) return output;
  const encoder = new TextEncoder();
  if (encoder.encodeInto(text, new Uint8Array(maxBytes)).read === text.length) return output;
  const marker = `\n[truncated: cut to ${maxBytes} bytes]`;
  const { read } = encoder.encodeInto(text, new Uint8Array(Math.max(0, maxBytes - marker.length)));
  return text.slice(0, read) + marker;
}
