import type { JsonObject } from "../../schema/json.ts";
import type { MaskMemory } from "../entrance/masking.ts";
import type { Calibration } from "../entrance/tokens.ts";

/** What a run hands to the next one on its thread. It is stored unsealed, so it holds no text. */
export interface Carry {
  /** The last call's input tokens, by which the next is judged against `compaction.maxTokens`. */
  calibration?: Calibration;
  /** A sub-agent shares its parent's. */
  masks: MaskMemory;
}

export function readCarry(stored: JsonObject): Carry {
  const { calibration, masks = [] } = stored as { calibration?: Calibration; masks?: string[] };
  return { calibration, masks: { entries: masks } };
}

export function saveCarry({ calibration, masks: { entries } }: Carry): JsonObject {
  return { ...(calibration && { calibration }), ...(entries.length > 0 && { masks: entries }) };
}
