import { Buffer } from "node:buffer";
import { afterCut, beforeCut } from "../../util/safe-cut.ts";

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
      const head = beforeCut(wholeCharacters(bytes.subarray(0, half)));
      const tail = afterCut(wholeCharacters(bytes.subarray(-half)));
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
