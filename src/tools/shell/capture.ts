import { Buffer } from "node:buffer";

export interface Captured {
  text: string;
  /** Whether the middle was dropped. */
  truncated: boolean;
}

export interface Capture {
  write(chunk: Uint8Array): void;
  read(): Captured;
}

/** Keeps the first and last `limit / 2` bytes of a stream, however long it is. */
export function capture(limit: number): Capture {
  const half = limit / 2;
  let chunks: Uint8Array[] = [];
  let held = 0;
  let total = 0;

  return {
    write(chunk) {
      chunks.push(chunk);
      held += chunk.length;
      total += chunk.length;
      if (held <= 4 * limit) return;
      chunks = [Buffer.concat(chunks, half), lastBytes(chunks, half)];
      held = limit;
    },
    read() {
      const bytes = Buffer.concat(chunks);
      if (total <= limit) return { text: bytes.toString(), truncated: false };
      const head = endCleanly(wholeCharacters(bytes.subarray(0, half)));
      const tail = startCleanly(wholeCharacters(bytes.subarray(-half)));
      return { text: `${head}\n[… cut from ${total} bytes …]\n${tail}`, truncated: true };
    },
  };
}

function lastBytes(chunks: readonly Uint8Array[], count: number): Uint8Array {
  const kept = new Uint8Array(count);
  let free = count;
  for (const chunk of chunks.toReversed()) {
    if (free === 0) break;
    const part = chunk.subarray(-free);
    free -= part.length;
    kept.set(part, free);
  }
  return kept;
}

/** Decodes a slice without the partial character that a cut may have left at either end. */
function wholeCharacters(slice: Buffer): string {
  return slice.toString().replace(/^\uFFFD{1,3}|\uFFFD{1,3}$/g, "");
}

// This cut comes before the text filters, which know a secret only when it is whole. So each side gives up the line,
// or failing that the word, that the cut went through, and any PEM block that it split.
const SEPARATORS = ["\n", " ", "\t", '"', ","];
const MOST_GIVEN_UP = 8192;

function endCleanly(head: string): string {
  const pem = head.lastIndexOf("-----BEGIN ");
  const splitPem = pem >= 0 && !/-----END [^\n]*-----/.test(head.slice(pem));
  const cuts = [splitPem ? pem : -1, ...SEPARATORS.map((separator) => head.lastIndexOf(separator))];
  const cut = cuts.find((at) => at >= 0 && head.length - at <= MOST_GIVEN_UP);
  return head.slice(0, cut);
}

function startCleanly(tail: string): string {
  const pem = tail.indexOf("-----END ");
  const splitPem = pem >= 0 && tail.lastIndexOf("-----BEGIN ", pem) < 0;
  const cuts = [splitPem ? pem : 0, ...SEPARATORS.map((separator) => tail.indexOf(separator) + 1)];
  const cut = cuts.find((at) => at > 0 && at <= MOST_GIVEN_UP);
  return tail.slice(cut);
}
