/** A record of format 2 that has masks contains this text. So may others, in a tool's input for one. */
export const MASKS_MARKER = '"masks":["';

/** The JSON of a record's `carry.masks`, or undefined if it has none or is damaged. */
export function masksOf(record: string): string | undefined {
  try {
    const { masks } = JSON.parse(record).carry;
    const hasMasks = Array.isArray(masks) && masks.length > 0 && masks.every((mask) => typeof mask === "string");
    return hasMasks ? JSON.stringify(masks) : undefined;
  } catch {
    return undefined;
  }
}
