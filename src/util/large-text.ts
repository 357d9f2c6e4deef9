// Text and bytes of any length, converted in steps. What is short is converted at once.

import { type Bytes, decodeInSteps, fromBase64, isHighSurrogate, toBase64 } from "./encoding.ts";
import type { Steps } from "./pace.ts";

/** How many characters or bytes one step converts. Base64 needs it to be a multiple of both three and four. */
export const STEP_LENGTH: number = 384 * 1024;

/** Cuts text into slices that one step can convert. No surrogate pair is split. */
export function* slicesOf(text: string): Generator<string, void> {
  for (let start = 0, end = 0; start < text.length; start = end) {
    end = start + STEP_LENGTH - Number(isHighSurrogate(text.charCodeAt(start + STEP_LENGTH - 1)));
    yield text.slice(start, end);
  }
}

/** UTF-8 is far quicker to write than base64, so this much text is still one step. */
export const ENCODED_AT_ONCE: number = 4 * STEP_LENGTH;

const encoder = new TextEncoder();

/** Text as UTF-8. */
export function* encodeInSteps(text: string): Steps<Bytes> {
  if (text.length <= ENCODED_AT_ONCE) return encoder.encode(text);
  // The text is read twice, rather than held twice.
  let length = 0;
  const scratch = new Uint8Array(3 * STEP_LENGTH);
  for (const slice of slicesOf(text)) {
    length += encoder.encodeInto(slice, scratch).written;
    yield;
  }
  const bytes = new Uint8Array(length);
  let at = 0;
  for (const slice of slicesOf(text)) {
    at += encoder.encodeInto(slice, bytes.subarray(at)).written;
    yield;
  }
  return bytes;
}

export function* toBase64InSteps(bytes: Uint8Array): Steps<string> {
  let text = "";
  for (let at = 0; at < bytes.length; at += STEP_LENGTH) {
    if (at > 0) yield;
    text += toBase64(bytes.subarray(at, at + STEP_LENGTH));
  }
  return text;
}

/** `fromBase64`, in steps. Each slice passes through `mend` first, which may replace characters. */
export function* fromBase64InSteps(text: string, mend: (slice: string) => string = (slice) => slice): Steps<Bytes> {
  if (text.length <= STEP_LENGTH) return fromBase64(mend(text));
  const bytes = new Uint8Array(Math.ceil((text.length * 3) / 4));
  let length = 0;
  const add = (decoded: Bytes) => {
    bytes.set(decoded, length);
    length += decoded.length;
  };
  // The last group of four is always held back, since it is the only one that may be short or padded.
  let held = "";
  for (const slice of slicesOf(text)) {
    const digits = held + mend(slice).replace(/[\t\n\f\r ]+/g, "");
    const whole = digits.slice(0, Math.max(digits.length - 1, 0) & ~3);
    if (whole.endsWith("=")) throw new SyntaxError("Base64 goes on after its padding");
    add(fromBase64(whole));
    held = digits.slice(whole.length);
    yield;
  }
  add(fromBase64(held));
  return bytes.subarray(0, length);
}

export function* textToBase64InSteps(text: string): Steps<string> {
  return yield* toBase64InSteps(yield* encodeInSteps(text));
}

export function* base64ToTextInSteps(data: string): Steps<string> {
  return yield* decodeInSteps(yield* fromBase64InSteps(data));
}

const PIECES_PER_JOIN = 64;

/**
 * Gathers a stream's deltas. With `+=`, the engine would keep two objects for each delta until the text was read, and the
 * garbage collector would go over all of them again and again.
 */
export class TextBuilder {
  #text = "";
  #pieces: string[] = [];

  add(piece: string): void {
    if (this.#pieces.push(piece) === PIECES_PER_JOIN) this.#join();
  }

  get text(): string {
    if (this.#pieces.length > 0) this.#join();
    return this.#text;
  }

  #join(): void {
    this.#text += this.#pieces.join("");
    this.#pieces = [];
  }
}
