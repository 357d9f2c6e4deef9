import type { Json } from "../schema/json.ts";

/** Controls that JSON leaves as they are, and characters that are invisible or reorder their neighbours. */
const UNSEEN = /[\u007f-\u009f\p{Cf}\p{Zl}\p{Zp}]/gu;

/** JSON in which every character can be seen, so that a person approves what they read and nothing more. */
export function exactJson(value: Json, indent?: number): string {
  return JSON.stringify(value, null, indent).replace(UNSEEN, (unseen) =>
    unseen.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
}
