/** Past this many frames in a row that do not fit, the provider is taken to vary its envelope. */
const MAX_MISSES = 8;

/** A longer frame is no ordinary delta, and is not worth parsing twice. */
const MAX_FRAME_LENGTH = 65_536;

/** Not something that a frame would hold by chance. */
const PROBE = "\u0000probe";

const PADDING_KEY = ',"obfuscation":"';
/** By code unit, whether padding may have it. */
const IN_PADDING = Array.from({ length: 128 }, (_, unit) => /[\w+/=-]/.test(String.fromCharCode(unit)));

/** Where the random padding that OpenAI puts last in a frame would begin. Its key is left for the caller to check. */
function paddingStart(data: string): number {
  if (!data.endsWith('"}')) return data.length;
  let start = data.length - 2;
  while (IN_PADDING[data.charCodeAt(start - 1)]) start--;
  return start;
}

/**
 * Most providers send each delta in the same envelope, which is ten times the size of the text and the larger part of
 * a delta's cost to parse. This remembers it, so that a frame with the same envelope needs only its text parsed.
 */
export class Envelope {
  /** Gives the text of a parsed frame. */
  readonly #textOf: (frame: unknown) => unknown;
  #before: string | undefined;
  #after = "";
  #padded = false;
  #misses = 0;

  constructor(textOf: (frame: unknown) => unknown) {
    this.#textOf = textOf;
  }

  /** The frame's text, if it differs from the remembered frame in that and its padding only. */
  open(data: string): string | undefined {
    const before = this.#before;
    if (before === undefined || data.slice(0, before.length) !== before) return undefined;
    const last = this.#padded ? paddingStart(data) : data.length;
    const end = last - this.#after.length;
    if ((this.#padded && last === data.length) || data.slice(end, last) !== this.#after) return undefined;
    try {
      // If what lies between is anything but one whole string, such as a string and more fields, this refuses it.
      // Parsing also makes a copy. A slice would be quicker, but would keep the whole read in memory with the text.
      const text: unknown = JSON.parse(data.slice(before.length, end));
      if (typeof text !== "string") return undefined;
      this.#misses = 0;
      return text;
    } catch {
      return undefined;
    }
  }

  /** Takes the envelope of a frame that said `text`, and had no other effect. */
  remember(data: string, text: string): void {
    this.#before = undefined;
    // The first frame with text is often the only one, or differs from the rest.
    if (++this.#misses === 1 || this.#misses > MAX_MISSES || data.length > MAX_FRAME_LENGTH) return;
    const quoted = JSON.stringify(text);
    const at = data.lastIndexOf(quoted);
    if (at < 0) return;
    const [before, after] = [data.slice(0, at), data.slice(at + quoted.length)];
    try {
      // The same characters may stand elsewhere in the frame, so the place is proved by putting other text there.
      if (this.#textOf(JSON.parse(before + JSON.stringify(PROBE) + after)) !== PROBE) return;
    } catch {
      return;
    }
    this.#before = before;
    const unpadded = after.slice(0, paddingStart(after));
    this.#padded = unpadded !== after && unpadded.endsWith(PADDING_KEY);
    this.#after = this.#padded ? unpadded : after;
  }
}
