import type { Item } from "../../schema/runs.ts";
import { type ItemPack, type KeptItem, type Store, type StoredBlob, StoreError } from "../../store/store.ts";
import { hexDigest } from "../../util/digest.ts";
import { fileId } from "../run/ids.ts";

// A client that keeps its own history sends all of it with every request, and each request has a thread of its own.
// So a long input is stored as packs: blobs of items, which the store keeps once however many runs hold them.

/** An item without what ties it to a run. A file's `id` is only its digest. */
export type ItemBody = Item extends infer Each ? (Each extends Item ? Omit<Each, keyof Place> : never) : never;

type Place = Pick<Item, "id" | "runId" | "createdAt">;

const SMALLEST_PACK = 4;

/**
 * The sizes of the packs that an input of `count` items begins with. They are powers of two, largest first, so that
 * a history that has grown is cut at the same places as before, and few of its packs are new.
 */
export function packSizes(count: number): number[] {
  const sizes: number[] = [];
  for (let left = count; left >= SMALLEST_PACK; left -= sizes.at(-1) as number) {
    sizes.push(2 ** Math.floor(Math.log2(left)));
  }
  return sizes;
}

export function placeItem(place: Place, body: ItemBody): Item {
  if (body.type !== "message" || !body.files) return { ...place, ...body };
  return { ...place, ...body, files: body.files.map((file) => ({ ...file, id: fileId(place.runId, file.id) })) };
}

export async function pack(
  place: Place,
  bodies: readonly ItemBody[],
): Promise<{ pack: ItemPack; blob: StoredBlob; items: Item[] }> {
  const bytes = new TextEncoder().encode(JSON.stringify(bodies));
  const digest = await hexDigest(bytes);
  return { pack: { type: "pack", ...place, digest }, blob: { digest, bytes }, items: itemsOf(place, bodies) };
}

/** Stored items, with each pack replaced by those that it holds. */
export async function unpack(store: Pick<Store, "blob">, kept: readonly KeptItem[]): Promise<Item[]> {
  const items: Item[] = [];
  for (const entry of kept) {
    if (entry.type !== "pack") items.push(entry);
    else {
      const bytes = await store.blob(entry.runId, entry.digest);
      if (!bytes) throw new StoreError("a run's input is no longer stored");
      for (const item of itemsOf(entry, JSON.parse(new TextDecoder().decode(bytes)))) items.push(item);
    }
  }
  return items;
}

function itemsOf({ id, runId, createdAt }: Place, bodies: readonly ItemBody[]): Item[] {
  return bodies.map((body, i) => placeItem({ id: `${id}_${i}`, runId, createdAt }, body));
}
