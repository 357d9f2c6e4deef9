import { fileId } from "../../schema/ids.ts";
import type { Item } from "../../schema/runs.ts";
import { PAGE_SIZE } from "../../store/pages.ts";
import { type ItemChunk, type KeptItem, type Store, type StoredBlob, StoreError } from "../../store/store.ts";
import { hexDigest } from "../../util/digest.ts";
import { spend } from "../../util/large-json.ts";
import { createPacer } from "../../util/pace.ts";

// A client that keeps its own history sends all of it with every request, and each request has a thread of its own.
// So a long input is stored as chunks: blobs of items, which the store keeps once however many runs hold them.

/** An item without what ties it to a run. A file's `id` is only its digest. */
export type ItemBody = Item extends infer Each ? (Each extends Item ? Omit<Each, keyof ItemHead> : never) : never;

type ItemHead = Pick<Item, "id" | "runId" | "createdAt">;

const MIN_CHUNK = 4;

/**
 * A chunk is parsed in one piece, and again for each page that shows some of it. So it ends at about a page of text, or
 * at this many values.
 */
const CHUNK_WEIGHT = 4096;

/**
 * The sizes of the chunks that an input begins with. Each is the largest power of two that fits, so that a history that
 * has grown is cut at the same places as before, and few of its chunks are new.
 */
export function chunkSizes(bodies: readonly ItemBody[]): number[] {
  const sizes: number[] = [];
  for (let start = 0; bodies.length - start >= MIN_CHUNK; start += sizes.at(-1) as number) {
    let count = 0;
    for (let left = CHUNK_WEIGHT; left > 0 && start + count < bodies.length; count++) {
      left = spend(left, bodies[start + count], PAGE_SIZE / CHUNK_WEIGHT);
    }
    sizes.push(2 ** Math.floor(Math.log2(count)));
  }
  return sizes;
}

export function itemFrom(head: ItemHead, body: ItemBody): Item {
  if (body.type !== "message" || !body.files) return { ...head, ...body };
  return { ...head, ...body, files: body.files.map((file) => ({ ...file, id: fileId(head.runId, file.id) })) };
}

export async function makeChunk(
  head: ItemHead,
  bodies: readonly ItemBody[],
): Promise<{ chunk: ItemChunk; blob: StoredBlob; items: Item[] }> {
  const bytes = new TextEncoder().encode(JSON.stringify(bodies));
  const digest = await hexDigest(bytes);
  return { chunk: { type: "pack", ...head, digest }, blob: { digest, bytes }, items: itemsOf(head, bodies) };
}

/** Stored items, with each chunk replaced by those that it holds. */
export async function expandChunks(store: Pick<Store, "blob">, kept: readonly KeptItem[]): Promise<Item[]> {
  const items: Item[] = [];
  const pace = createPacer();
  for (const entry of kept) {
    if (entry.type !== "pack") items.push(entry);
    else {
      const bytes = await store.blob(entry.runId, entry.digest);
      if (!bytes) throw new StoreError("a run's input is no longer stored");
      for (const item of itemsOf(entry, JSON.parse(new TextDecoder().decode(bytes)))) items.push(item);
      await pace();
    }
  }
  return items;
}

function itemsOf({ id, runId, createdAt }: ItemHead, bodies: readonly ItemBody[]): Item[] {
  return bodies.map((body, i) => itemFrom({ id: `${id}_${i}`, runId, createdAt }, body));
}
