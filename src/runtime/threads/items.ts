import { Refusal } from "../../schema/errors.ts";
import type { FileInfo } from "../../schema/files.ts";
import type { PageQuery } from "../../schema/requests.ts";
import type { Item, Page } from "../../schema/runs.ts";
import { owns, type Scope } from "../../schema/scope.ts";
import type { Store } from "../../store/store.ts";
import type { Bytes } from "../../util/base64.ts";
import { readFileId } from "../run/ids.ts";
import { unpack } from "./packs.ts";

export async function runItems(store: Store, runId: string): Promise<Item[]> {
  return unpack(store, await store.runItems(runId));
}

/** A pack may hold more items than a page does, so a cursor is the store's own, and how many items from there to skip. */
export async function threadItems(store: Store, scope: Scope, threadId: string, query: PageQuery): Promise<Page<Item>> {
  const { limit } = query;
  const [start = "0", skipped = "0"] = query.cursor?.split(".") ?? [];
  for (let cursor = start, skip = Number(skipped); ; ) {
    const page = await store.threadItems(scope, threadId, { limit, cursor });
    if (!page) throw new Refusal("not_found", "no such thread");
    const items = await unpack(store, page.data);
    if (skip === 0 || skip < items.length || page.nextCursor === null) {
      const nextCursor = skip + limit < items.length ? `${cursor}.${skip + limit}` : page.nextCursor;
      return { data: items.slice(skip, skip + limit), nextCursor };
    }
    skip -= items.length;
    cursor = page.nextCursor;
  }
}

export interface StoredFile extends Omit<FileInfo, "bytes"> {
  data: Bytes;
}

/** A file, for those who may read its thread. */
export async function readFile(store: Store, scope: Scope, id: string): Promise<StoredFile> {
  const { runId, digest } = readFileId(id);
  const record = await store.run(scope, runId);
  const items = record && owns(scope, record.owner) ? await runItems(store, runId) : [];
  const file = items.flatMap(filesOf).find((candidate) => candidate.id === id);
  const data = file && (await store.blob(runId, digest));
  if (!data) throw new Refusal("not_found", "no such file");
  return { id, mediaType: file.mediaType, name: file.name, data };
}

export function filesOf(item: Item): FileInfo[] {
  return (item.type === "message" && item.files) || [];
}
