import type { JsonObject } from "../../schema/json.ts";
import type { MaskMemory } from "../entrance/masking.ts";
import type { Calibration } from "../entrance/tokens.ts";

/** What a run hands to the next one on its thread. It is stored unsealed, so it holds no text. */
export interface Carry {
  /** The last call's input tokens, by which the next is judged against `compaction.maxTokens`. */
  calibration?: Calibration;
  /** A sub-agent shares its parent's. */
  masks: MaskMemory;
  /** The digest of the blob that has this run's `Starter.keep`. */
  kept?: string;
}

export function readCarry(stored: JsonObject): Carry {
  const { calibration, masks = [], kept } = stored as Omit<Carry, "masks"> & { masks?: string[] };
  return { calibration, masks: { entries: masks }, kept };
}

export function saveCarry({ calibration, masks: { entries }, kept }: Carry): JsonObject {
  return { ...(calibration && { calibration }), ...(entries.length > 0 && { masks: entries }), ...(kept && { kept }) };
}
