import type { Json } from "../schema/json.ts";

/**
 * Characters that draw nothing, look like a plain space, have no agreed glyph, or reorder their neighbours.
 * The last three are blanks that Unicode classes as symbols.
 */
const UNSEEN = /(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc\u{1d159}]/gu;

/** Text in which every character can be seen, so that a person approves what they read and nothing more. */
export function visible(text: string): string {
  return text.replace(UNSEEN, (unseen) =>
    unseen.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
}

/** JSON in which every character is visible. It parses back to the same value. */
export function exactJson(value: Json, indent?: number): string {
  return visible(JSON.stringify(value, null, indent));
}
