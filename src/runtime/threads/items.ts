import { Refusal } from "../../schema/errors.ts";
import type { FileInfo } from "../../schema/files.ts";
import { readFileId } from "../../schema/ids.ts";
import type { PageQuery } from "../../schema/requests.ts";
import type { Item, Page, RunSummary } from "../../schema/runs.ts";
import { owns, type Scope } from "../../schema/scope.ts";
import { PAGE_SIZE } from "../../store/pages.ts";
import { type KeptItem, SKIP_SEAL, type Store } from "../../store/store.ts";
import { Mutex } from "../../util/async.ts";
import type { Bytes } from "../../util/encoding.ts";
import { createPacer } from "../../util/pace.ts";
import type { Services } from "../services.ts";
import { expandChunks } from "./chunks.ts";

const MAX_ROWS = 1000;

/** Every page of a list, each read when it is asked for. */
export async function* pagesOf<T>(
  limit: number,
  read: (query: PageQuery) => Promise<Page<T>>,
): AsyncGenerator<T[], void> {
  const pace = createPacer();
  for (let cursor: string | undefined; ; await pace()) {
    const { data, nextCursor } = await read({ limit, cursor });
    await pace();
    yield data;
    if (nextCursor === null) return;
    cursor = nextCursor;
  }
}

/** A run's stored rows, a page at a time. */
function keptPages(store: Store, runId: string): AsyncGenerator<KeptItem[], void> {
  return pagesOf(MAX_ROWS, async (query) => {
    const page = await store.runItemPage(runId, query);
    if (page.data.length === 0 && query.cursor !== undefined)
      throw new Refusal("not_found", "the run was deleted as it was read");
    return page;
  });
}

/** A run's items in groups, each read when it is asked for. A chunk is a group, and so is any page without one. */
export async function* itemGroups(store: Store, runId: string): AsyncGenerator<Item[], void> {
  const pace = createPacer();
  for await (const page of keptPages(store, runId)) {
    if (page.every((kept) => kept.type !== "pack")) yield page;
    else {
      for (const kept of page) {
        yield await expandChunks(store, [kept]);
        await pace();
      }
    }
  }
}

export async function runItems(store: Store, runId: string): Promise<Item[]> {
  const items: Item[] = [];
  for await (const group of itemGroups(store, runId)) for (const item of group) items.push(item);
  return items;
}

/** A run's items without those in chunks. */
export async function madeItems(store: Store, runId: string): Promise<Item[]> {
  const items: Item[] = [];
  for await (const page of keptPages(store, runId)) for (const kept of page) if (kept.type !== "pack") items.push(kept);
  return items;
}

/** The text of a blob that a run has sealed, if that is still stored. */
export async function sealedText(
  { store, sealer }: Services,
  runId: string,
  digest: string,
): Promise<string | undefined> {
  const bytes = await store.blob(runId, digest);
  if (!bytes) return undefined;
  const text = await sealer.unsealBlob({ digest, bytes });
  if (text !== undefined) return text;
  throw new Refusal("secret_mismatch", "this run was stored under another HOOKLINE_SECRET or key file");
}

/** The JSON of a run with its items, in pieces of about a page. A run may hold far more than memory should. */
export async function* runJson(run: RunSummary, groups: AsyncIterable<Item[]>): AsyncGenerator<string, void> {
  let text = `${JSON.stringify(run).slice(0, -1)},"items":[`;
  let comma = "";
  for await (const items of groups) {
    if (items.length === 0) continue;
    const json = JSON.stringify(items).slice(1, -1);
    text += comma;
    comma = ",";
    if (text.length + json.length < PAGE_SIZE) text += json;
    else {
      // Joining the two would copy the page.
      yield* [text, json];
      text = "";
    }
  }
  yield `${text}]}`;
}

/**
 * A page of a thread's items. One chunk may hold more than a page, so chunks are opened one at a time. A cursor is the
 * store's own cursor, then a dot, then how many items of the next row to skip.
 */
export async function threadItems(store: Store, scope: Scope, threadId: string, query: PageQuery): Promise<Page<Item>> {
  const [cursor = "0", skipped = "0"] = query.cursor?.split(".") ?? [];
  async function readRows(limit: number): Promise<Page<KeptItem>> {
    const page = await store.threadItems(scope, threadId, { limit, cursor });
    if (!page) throw new Refusal("not_found", "no such thread");
    return page;
  }

  const pace = createPacer();
  const rows = await readRows(query.limit);
  await pace();
  const data: Item[] = [];
  let size = 0;
  for (const [row, kept] of rows.data.entries()) {
    const items = await expandChunks(store, [kept]);
    for (let i = row === 0 ? Number(skipped) : 0; i < items.length; i++) {
      if (data.length === query.limit || size >= PAGE_SIZE) {
        const before = row === 0 ? cursor : (await readRows(row)).nextCursor;
        return { data, nextCursor: before && `${before}.${i}` };
      }
      data.push(items[i] as Item);
      // The store has measured its own rows.
      if (kept.type === "pack") size += JSON.stringify(items[i]).length;
    }
  }
  return { data, nextCursor: rows.nextCursor };
}

export interface StoredFile extends Omit<FileInfo, "bytes"> {
  data: Bytes;
}

/**
 * Reads files for those who may read their threads. It is for one request, and goes through a run's items once,
 * however many of its files are asked for.
 */
export function fileReader(store: Store, scope: Scope): (id: string) => Promise<StoredFile> {
  const runs = new Map<string, { seen: Map<string, FileInfo>; rest: AsyncGenerator<Item[], void> }>();
  const lookups = new Mutex();
  const pace = createPacer();

  async function find(runId: string, id: string): Promise<FileInfo | undefined> {
    let run = runs.get(runId);
    if (!run) {
      const record = await store.run(scope, runId, SKIP_SEAL);
      if (!record || !owns(scope, record.owner)) return undefined;
      run = { seen: new Map(), rest: itemGroups(store, runId) };
      runs.set(runId, run);
    }
    while (!run.seen.has(id)) {
      const { value: items } = await run.rest.next();
      if (!items) break;
      for (const file of items.flatMap(filesOf)) if (!run.seen.has(file.id)) run.seen.set(file.id, file);
    }
    await pace();
    return run.seen.get(id);
  }

  return async (id) => {
    const { runId, digest } = readFileId(id);
    const file = await lookups.take(() => find(runId, id));
    const data = file && (await store.blob(runId, digest));
    if (!data) throw new Refusal("not_found", "no such file");
    return { id, mediaType: file.mediaType, name: file.name, data };
  };
}

export function filesOf(item: Item): FileInfo[] {
  return (item.type === "message" && item.files) || [];
}
