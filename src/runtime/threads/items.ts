import { Refusal } from "../../schema/errors.ts";
import type { FileInfo } from "../../schema/files.ts";
import { readFileId } from "../../schema/ids.ts";
import type { PageQuery } from "../../schema/requests.ts";
import type { Item, Page, RunSummary } from "../../schema/runs.ts";
import { owns, type Scope } from "../../schema/scope.ts";
import { PAGE_SIZE } from "../../store/pages.ts";
import type { KeptItem, Store } from "../../store/store.ts";
import { sleep } from "../../util/async.ts";
import { type Bytes, toBase64 } from "../../util/encoding.ts";
import { expandChunks } from "./chunks.ts";

export async function runItems(store: Store, runId: string): Promise<Item[]> {
  return expandChunks(store, await store.runItems(runId));
}

const MAX_ROWS = 1000;

/** A run's items in groups, each read when it is asked for. A chunk is a group, and so is any page without one. */
export async function* itemGroups(store: Store, runId: string): AsyncGenerator<Item[], void> {
  for (let cursor: string | undefined; ; await sleep(0)) {
    const { data, nextCursor } = await store.runItemPage(runId, { limit: MAX_ROWS, cursor });
    if (data.length === 0 && cursor !== undefined) throw new Refusal("not_found", "the run was deleted as it was read");
    if (data.every((kept) => kept.type !== "pack")) yield data;
    else for (const kept of data) yield await expandChunks(store, [kept]);
    if (nextCursor === null) return;
    cursor = nextCursor;
  }
}

/** The JSON of a run with its items, in pieces of about a page. A run may hold far more than memory should. */
export async function* runJson(run: RunSummary, groups: AsyncIterable<Item[]>): AsyncGenerator<string, void> {
  let text = `${JSON.stringify(run).slice(0, -1)},"items":[`;
  let comma = "";
  for await (const items of groups) {
    if (text.length >= PAGE_SIZE) {
      yield text;
      text = "";
    }
    if (items.length === 0) continue;
    text += comma + JSON.stringify(items).slice(1, -1);
    comma = ",";
  }
  yield `${text}]}`;
}

/**
 * A chunk is a small row that may hold more than a page does, so they are opened one at a time. A cursor is the store's
 * own, and how many items from there to skip.
 */
export async function threadItems(store: Store, scope: Scope, threadId: string, query: PageQuery): Promise<Page<Item>> {
  const [cursor = "0", skipped = "0"] = query.cursor?.split(".") ?? [];
  async function readRows(limit: number): Promise<Page<KeptItem>> {
    const page = await store.threadItems(scope, threadId, { limit, cursor });
    if (!page) throw new Refusal("not_found", "no such thread");
    return page;
  }

  const rows = await readRows(query.limit);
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

/** A file, for those who may read its thread. */
export async function readFile(store: Store, scope: Scope, id: string): Promise<StoredFile> {
  const { runId, digest } = readFileId(id);
  const record = await store.run(scope, runId);
  const file = record && owns(scope, record.owner) && (await findFile(store, runId, id));
  const data = file && (await store.blob(runId, digest));
  if (!data) throw new Refusal("not_found", "no such file");
  return { id, mediaType: file.mediaType, name: file.name, data };
}

async function findFile(store: Store, runId: string, id: string): Promise<FileInfo | undefined> {
  for await (const items of itemGroups(store, runId)) {
    const file = items.flatMap(filesOf).find((candidate) => candidate.id === id);
    if (file) return file;
  }
  return undefined;
}

function filesOf(item: Item): FileInfo[] {
  return (item.type === "message" && item.files) || [];
}

const EXPORT_PAGE = 100;

const line = (entry: object) => `${JSON.stringify(entry)}\n`;

/**
 * All that routes would show of the threads that a user owns, and their usage by day, as JSON lines. It reads as it is
 * read, and a run's line may come in several pieces.
 */
export async function* exportUser(store: Store, tenant: string, user: string): AsyncGenerator<string, void> {
  const scope = { tenant, user, role: "user" } as const;
  for await (const thread of everyPage((query) => store.threads(scope, query))) yield line({ type: "thread", thread });
  for await (const run of everyPage((query) => store.runs(scope, query))) yield* exportRun(store, run);
  for (const usage of await store.usage(scope, { by: "day" })) yield line({ type: "usage", usage });
}

async function* exportRun(store: Store, run: RunSummary): AsyncGenerator<string, void> {
  const files: FileInfo[] = [];
  async function* groups(): AsyncGenerator<Item[], void> {
    for await (const items of itemGroups(store, run.id)) {
      for (const file of items.flatMap(filesOf)) files.push(file);
      yield items;
    }
  }
  let opening = '{"type":"run","run":';
  for await (const piece of runJson(run, groups())) {
    yield opening + piece;
    opening = "";
  }
  yield "}\n";
  for (const file of files) {
    const bytes = await store.blob(run.id, readFileId(file.id).digest);
    if (bytes) yield line({ type: "file", file: { ...file, data: toBase64(bytes) } });
  }
}

async function* everyPage<T>(read: (query: PageQuery) => Promise<Page<T>>): AsyncGenerator<T, void> {
  for (let cursor: string | undefined; ; await sleep(0)) {
    const { data, nextCursor } = await read({ limit: EXPORT_PAGE, cursor });
    yield* data;
    if (nextCursor === null) return;
    cursor = nextCursor;
  }
}
