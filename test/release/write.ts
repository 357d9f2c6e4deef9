// Writes the databases that every later release must open. Run it once, for a release that changes a store's format:
//   bun test/release/write.ts
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { createApp, type Store } from "hookline";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { version } from "../../package.json";
import { api } from "../support/api.ts";
import { startPostgres } from "../support/postgres.ts";
import { releaseModule, SECRET } from "./module.ts";
import { fillShop, shopModule } from "./shop.ts";

process.env.HOOKLINE_SECRET = SECRET;
const folder = join(import.meta.dirname, version);
// Not recursive, so that it throws rather than write a release's databases again.
mkdirSync(folder);

async function fill(open: () => Store): Promise<void> {
  await record(releaseModule(open()), "", fillRuns);
  await record(shopModule(open()), "-shop", fillShop);
}

/** Serves a module, and keeps what `use` gives beside the database. */
async function record(config, suffix: string, use): Promise<void> {
  const app = await createApp(config);
  const listener = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: app.fetch });
  writeFileSync(
    join(folder, `${config.store.kind}${suffix}.json`),
    JSON.stringify(await use(api(listener.url.origin))),
  );
  await app.close();
  await listener.stop();
}

async function fillRuns(server) {
  const answers = {};
  for (const input of ["hello", "fail", "pay"]) {
    const { runId, raw } = await server.stream(
      { input, threadId: input, metadata: { who: "ops" } },
      { "idempotency-key": input },
    );
    answers[input] = {
      run: await server.get(`/v1/runs/${runId}`),
      trace: await server.get(`/v1/runs/${runId}/trace`),
      raw,
    };
  }
  return answers;
}

const scratch = mkdtempSync(join(tmpdir(), "hookline-"));
await fill(() => sqliteStore(join(scratch, "db")));
new DatabaseSync(join(scratch, "db")).prepare("VACUUM INTO ?").run(join(folder, "sqlite.db"));
rmSync(scratch, { recursive: true });

const postgres = await startPostgres();
const url = await postgres.freshDatabase();
await fill(() => postgresStore(url));
const dump = execFileSync("pg_dump", ["--inserts", "--no-owner", url], { encoding: "utf8" });
writeFileSync(join(folder, "postgres.sql"), dump.replace(/^(--.*|\\(un)?restrict .*|)\n/gm, ""));
await postgres.close();
