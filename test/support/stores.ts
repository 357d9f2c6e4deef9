import { memoryStore } from "hookline";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { afterEach, beforeEach, describe, vi } from "vitest";
import { bytesIn, scratch } from "./app.ts";
import { querySql, skipPostgres } from "./postgres.ts";
import { sharedPostgres } from "./shared.ts";

/**
 * Declares the same tests for every store. In them, `database()` makes an empty one and gives:
 * `open()`, a store on it, as often as a server starts; and `dump()`, all that is at rest in it, as text.
 */
export function onEveryStore(declare: (database: () => Promise<Database>, kind: string) => void) {
  beforeEach(() => void vi.stubEnv("HOOKLINE_SECRET", "a secret that is only for these tests"));
  afterEach(() => void vi.unstubAllEnvs());

  describe("in memory", () =>
    declare(async () => {
      const store = memoryStore();
      return { open: () => store, dump: async () => "" };
    }, "memory"));

  describe("on SQLite", () =>
    declare(async () => {
      const folder = scratch();
      return { open: () => sqliteStore(`${folder}/db`), dump: async () => bytesIn(folder) };
    }, "sqlite"));

  describe.skipIf(skipPostgres)("on Postgres", () => {
    declare(async () => {
      const url = await sharedPostgres.migratedDatabase();
      return { open: () => postgresStore(url), dump: () => dumpPostgres(url) };
    }, "postgres");
  });
}

interface Database {
  open(): ReturnType<typeof memoryStore>;
  dump(): Promise<string>;
}

export async function dumpPostgres(url: string) {
  const tables = await querySql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
  const rows = await querySql(url, tables.map(({ tablename }) => `SELECT * FROM ${tablename}`).join(";"));
  const text = (value: unknown) =>
    value instanceof Uint8Array ? Buffer.from(value).toString("latin1") : String(value);
  return rows
    .flat()
    .flatMap((row) => Object.values(row).map(text))
    .join("\n");
}
