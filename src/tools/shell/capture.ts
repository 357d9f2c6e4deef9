import { Buffer } from "node:buffer";
import { afterCut, beforeCut, clearOf } from "../../util/safe-cut.ts";
import type { ToolContext } from "../tool.ts";

export interface Captured {
  text: string;
  /** Whether the middle was dropped. */
  truncated: boolean;
}

export interface Capture {
  write(chunk: Uint8Array): void;
  read(findSecrets?: ToolContext["findSecrets"]): Promise<Captured>;
}

/**
 * Keeps the first and last `limit / 2` bytes of a stream, however long it is. As much again is held beside each
 * cut, so that a secret which lies across one can be found, and left out whole.
 */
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
      chunks = [Buffer.concat(chunks, limit), lastBytes(chunks, limit)];
      held = 2 * limit;
    },
    async read(findSecrets = async () => []) {
      const bytes = Buffer.concat(chunks);
      if (total <= limit) return { text: bytes.toString(), truncated: false };
      const [first, last] = [wholeCharacters(bytes.subarray(0, limit)), wholeCharacters(bytes.subarray(-limit))];
      const headLength = beforeCut(wholeCharacters(bytes.subarray(0, half))).length;
      const tailLength = afterCut(wholeCharacters(bytes.subarray(-half))).length;
      const head = first.slice(0, clearOf(await findSecrets(first), headLength, "before"));
      const tail = last.slice(clearOf(await findSecrets(last), last.length - tailLength, "after"));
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
