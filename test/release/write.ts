// Writes the databases that every later release must open. Run it once, for a release that changes a store's format:
//   bun test/release/write.ts
import { setSystemTime } from "bun:test";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { gzipSync } from "node:zlib";
import { createApp, type Store } from "hookline";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { version } from "../../package.json";
import { api } from "../support/api.ts";
import { cleanUps } from "../support/clean-ups.ts";
import { startPostgres } from "../support/postgres.ts";
import { startProvider } from "../support/provider.ts";
import { fillDurable, startDurable } from "./durable.ts";
import { releaseModule, SECRET } from "./module.ts";
import { fillOffice, officeModule, providerScript } from "./office.ts";
import { fillShop, shopModule } from "./shop.ts";

process.env.HOOKLINE_SECRET = SECRET;
const folder = join(import.meta.dirname, version);
// Not recursive, so that it throws rather than write a release's databases again.
mkdirSync(folder);

/** `beforeClose` is called while the last server still has its runs. */
async function fill(open: () => Store, beforeClose?: () => void): Promise<void> {
  await record(releaseModule(open()), "", fillRuns);
  await record(shopModule(open()), "-shop", fillShop);
  // It comes last, since any later server would take up the runs that it leaves running.
  await recordOffice(open(), beforeClose);
}

async function recordOffice(store: Store, beforeClose?: () => void): Promise<void> {
  const provider = await startProvider(providerScript);
  let stalls = 0;
  async function stall(signal: AbortSignal) {
    stalls++;
    await once(signal, "abort");
    signal.throwIfAborted();
  }
  async function stalled(count: number) {
    for (let tries = 0; stalls < count; await Bun.sleep(10)) {
      if (++tries > 500) throw new Error(`only ${stalls} of ${count} runs reached the place where they are left`);
    }
  }
  const config = officeModule(store, { baseUrl: provider.baseUrl, stall });
  await record(config, "-office", async (server) => {
    const answers = await fillOffice(server, { config, provider, setClock: setSystemTime, stalled });
    beforeClose?.();
    return answers;
  });
  await provider.close();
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

function copyDatabase(from: string, to: string): void {
  const db = new DatabaseSync(from);
  db.prepare("VACUUM INTO ?").run(to);
  db.close();
}

const scratch = mkdtempSync(join(tmpdir(), "hookline-"));
// SQLite is copied as a crash would leave it, with frames in its journal. Postgres is not, or a test would wait for a lease.
await fill(
  () => sqliteStore(join(scratch, "db")),
  () => copyDatabase(join(scratch, "db"), join(folder, "sqlite.db")),
);

const { defer, cleanUp } = cleanUps();
const worker = await startDurable(defer);
const answers = await fillDurable(worker);
await worker.kill();
const name = readdirSync(worker.folder).find((name) => /^[\da-f]{64}\.sqlite$/.test(name));
copyDatabase(join(worker.folder, name), join(scratch, "durable"));
writeFileSync(join(folder, "durable.db.gz"), gzipSync(readFileSync(join(scratch, "durable"))));
writeFileSync(join(folder, "durable.json"), JSON.stringify({ name, ...answers }));
await cleanUp();
rmSync(scratch, { recursive: true });

const postgres = await startPostgres();
const url = await postgres.freshDatabase();
await fill(() => postgresStore(url));
const dump = execFileSync("pg_dump", ["--inserts", "--no-owner", url], { encoding: "utf8" });
writeFileSync(join(folder, "postgres.sql"), dump.replace(/^(--.*|\\(un)?restrict .*|)\n/gm, ""));
await postgres.close();
