import type { FileInfo } from "../../schema/files.ts";
import { readFileId } from "../../schema/ids.ts";
import type { Item, RunSummary } from "../../schema/runs.ts";
import type { Scope } from "../../schema/scope.ts";
import type { Store } from "../../store/store.ts";
import { type Bytes, toBase64 } from "../../util/encoding.ts";
import { createPacer } from "../../util/pace.ts";
import { filesOf, itemGroups, pagesOf, runJson } from "./items.ts";

const EXPORT_PAGE = 100;

const line = (entry: object) => `${JSON.stringify(entry)}\n`;

/**
 * All that routes would show of the threads that a user owns, and their usage by day, as JSON lines. The store is
 * read only as the lines are asked for, and a line may come in several pieces.
 */
export async function* exportUser(store: Store, tenant: string, user: string): AsyncGenerator<string, void> {
  const pace = createPacer();
  for await (const piece of exportPieces(store, { tenant, user, role: "user" })) {
    await pace();
    yield piece;
  }
}

async function* exportPieces(store: Store, scope: Scope): AsyncGenerator<string, void> {
  for await (const threads of pagesOf(EXPORT_PAGE, (query) => store.threads(scope, query)))
    for (const thread of threads) yield line({ type: "thread", thread });
  for await (const runs of pagesOf(EXPORT_PAGE, (query) => store.runs(scope, query)))
    for (const run of runs) yield* exportRun(store, run);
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
    if (bytes) yield* exportFile(file, bytes);
  }
}

/** A multiple of three, so that the pieces' base64 can be joined. */
const FILE_PIECE = 3 * 2 ** 18;

function* exportFile(file: FileInfo, bytes: Bytes): Generator<string, void> {
  const closing = '"}}\n';
  let text = line({ type: "file", file: { ...file, data: "" } }).slice(0, -closing.length);
  let start = 0;
  for (; bytes.length - start > FILE_PIECE; start += FILE_PIECE) {
    yield text + toBase64(bytes.subarray(start, start + FILE_PIECE));
    text = "";
  }
  yield text + toBase64(bytes.subarray(start)) + closing;
}
