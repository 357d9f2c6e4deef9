import type { JsonObject } from "../../schema/json.ts";
import type { Calibration } from "../entrance/tokens.ts";

/** What a run hands to the next one on its thread. It is stored unsealed, so it holds no text. */
export type Carry = {
  /** The last call's input tokens, by which the next is judged against `compaction.maxTokens`. */
  calibration?: Calibration;
  /** What each `mask` hook remembers, by name. A sub-agent shares its parent's. */
  masks: JsonObject;
};

export function readCarry(stored: JsonObject): Carry {
  const { calibration, masks } = stored as Partial<Carry>;
  return { calibration, masks: { ...masks } };
}

export function saveCarry({ calibration, masks }: Carry): JsonObject {
  return { ...(calibration && { calibration }), ...(Object.keys(masks).length > 0 && { masks: { ...masks } }) };
}
