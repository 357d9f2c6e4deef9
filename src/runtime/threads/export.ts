import type { FileInfo } from "../../schema/files.ts";
import type { PageQuery } from "../../schema/requests.ts";
import type { Page, Run, Thread, UsageRow } from "../../schema/runs.ts";
import type { Store } from "../../store/store.ts";
import { toBase64 } from "../../util/base64.ts";
import { sleep } from "../../util/sleep.ts";
import { readFileId } from "../run/ids.ts";
import { filesOf, runItems } from "./items.ts";

const PAGE_SIZE = 100;

export type ExportLine =
  | { type: "thread"; thread: Thread }
  | { type: "run"; run: Run }
  | { type: "file"; file: FileInfo & { data: string } }
  | { type: "usage"; usage: UsageRow };

/** All that routes would show of the threads that a user owns, and their usage by day. It reads as it is read. */
export async function* exportUser(store: Store, tenant: string, user: string): AsyncGenerator<ExportLine, void> {
  const scope = { tenant, user, role: "user" } as const;
  for await (const thread of everyPage((query) => store.threads(scope, query))) yield { type: "thread", thread };
  for await (const summary of everyPage((query) => store.runs(scope, query))) {
    const items = await runItems(store, summary.id);
    yield { type: "run", run: { ...summary, items } };
    for (const file of items.flatMap(filesOf)) {
      const bytes = await store.blob(summary.id, readFileId(file.id).digest);
      if (bytes) yield { type: "file", file: { ...file, data: toBase64(bytes) } };
    }
  }
  for (const usage of await store.usage(scope, { by: "day" })) yield { type: "usage", usage };
}

async function* everyPage<T>(read: (query: PageQuery) => Promise<Page<T>>): AsyncGenerator<T, void> {
  for (let cursor: string | undefined; ; await sleep(0)) {
    const { data, nextCursor } = await read({ limit: PAGE_SIZE, cursor });
    yield* data;
    if (nextCursor === null) return;
    cursor = nextCursor;
  }
}
