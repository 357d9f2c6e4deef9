import type { FileInfo } from "../../schema/files.ts";
import type { PageQuery } from "../../schema/requests.ts";
import type { Item, Page, RunSummary } from "../../schema/runs.ts";
import type { Store } from "../../store/store.ts";
import { sleep } from "../../util/async.ts";
import { toBase64 } from "../../util/encoding.ts";
import { readFileId } from "../run/ids.ts";
import { filesOf, itemGroups, runJson } from "./items.ts";

const PAGE_SIZE = 100;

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
    const { data, nextCursor } = await read({ limit: PAGE_SIZE, cursor });
    yield* data;
    if (nextCursor === null) return;
    cursor = nextCursor;
  }
}
