import { isRecord } from "../schema/json.ts";

export const RECEIPT_KEY = "execution_receipt";
const MAX_RECEIPT_BYTES = 32 * 1024;

/** The boundary between tools and hooks: a receipt that is oversized or of another schema is dropped whole. */
export function isAdmissibleReceipt(receipt: unknown): boolean {
  if (!isRecord(receipt) || receipt.schema_version !== 1) return false;
  return new TextEncoder().encode(JSON.stringify(receipt)).length <= MAX_RECEIPT_BYTES;
}
