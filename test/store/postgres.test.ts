import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import postgres from "postgres";
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { postgresStore } from "../../src/postgres.ts";
import { ConfigError } from "../../src/schema/errors.ts";
import { openPool, QUERY_MS } from "../../src/store/postgres/pool.ts";
import { type RunRecord, type Store, StoreError } from "../../src/store/store.ts";
import {
  querySql,
  skipPgBouncer,
  skipPostgres,
  startPgBouncer,
  startPostgres,
  type TestPostgres,
} from "../support/postgres.ts";
import {
  ADMIN,
  ALL,
  allFrames,
  asUser,
  blobOf,
  changed,
  eraseAll,
  finished,
  itemsOf,
  line,
  message,
  newRun,
  pruneAll,
  say,
  spend,
  start,
  TENANT,
  today,
  withStatus,
  write,
} from "./fixtures.ts";
import { eventually, storeSuite } from "./suite.ts";
import { times } from "./suite-large.ts";
import { startWriter } from "./writer.ts";

const SECRET = crypto.randomUUID();
vi.stubEnv("HOOKLINE_SECRET", SECRET);

async function open(url: string, leaseMs?: number, onCancel = (_: string) => {}) {
  const store = postgresStore(url, { leaseMs, poolSize: 3 });
  await store.open(onCancel);
  onTestFinished(() => store.close());
  return store;
}

/** A relay to the test's own Postgres that can hold back what goes to it, or cut the line in place of an answer. */
async function relay(url: string) {
  const link = { url: "", held: null as (() => void)[] | null, cutAnswerTo: "" };
  const server = createServer((client) => {
    const upstream = connect(Number(new URL(url).port), "127.0.0.1");
    let isCut = false;
    const pass = (step: () => void) => (link.held ? link.held.push(step) : step());
    client.on("data", (data) => {
      isCut ||= link.cutAnswerTo !== "" && data.includes(link.cutAnswerTo);
      pass(() => upstream.write(data));
    });
    upstream.on("data", (data) => (isCut ? client.destroy() : client.write(data)));
    client.on("close", () => pass(() => upstream.end())).on("error", () => {});
    upstream.on("close", () => client.end()).on("error", () => {});
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  link.url = url.replace(/:\d+\//, `:${(server.address() as AddressInfo).port}/`);
  return link;
}

const count = async (url: string, table: string) =>
  (await querySql(url, `SELECT count(*)::int FROM hookline_${table}`))[0]!.count;

describe.skipIf(skipPostgres)("postgresStore", () => {
  let server: TestPostgres;
  beforeAll(async () => {
    server = await startPostgres();
  });
  afterAll(() => server?.close());

  describe("as a store", () => storeSuite(async () => postgresStore(await server.migratedDatabase())));

  it("needs the secret, and keeps the password out of its errors", async () => {
    const url = await server.migratedDatabase();
    vi.stubEnv("HOOKLINE_SECRET", "");
    await expect(open(url)).rejects.toThrow("HOOKLINE_SECRET");
    vi.stubEnv("HOOKLINE_SECRET", SECRET);
    for (const password of ["hunter2", "hunter2%", "1/hunter2"]) {
      const error = await open(`${url.replace("postgres@", `127.0.0.1:${password}@`)}`).catch((error) => error);
      expect(error).toBeInstanceOf(ConfigError);
      expect(`${error.stack}${error.cause}`).not.toContain("hunter2");
    }
  });

  it("leaves no timer behind if it cannot listen for messages", async () => {
    const link = await relay(await server.migratedDatabase());
    link.cutAnswerTo = 'listen "hookline_mail"';
    const [started, cleared] = [vi.spyOn(globalThis, "setInterval"), vi.spyOn(globalThis, "clearInterval")];
    onTestFinished(() => void vi.restoreAllMocks());
    const opening = postgresStore(link.url).open(() => {}, { onMessage() {}, onLapse() {} });
    await expect(opening).rejects.toThrow("cannot open Postgres");
    for (const { value } of started.mock.results) expect(cleared.mock.calls.flat()).toContain(value);
  });

  it("names a certificate file that it cannot read", async () => {
    await expect(open(`${await server.migratedDatabase()}?sslrootcert=missing.pem`)).rejects.toThrow("missing.pem");
  });

  it("keeps apart the blobs and sealed states of one commit", async () => {
    const store = await open(await server.migratedDatabase());
    const runs = await Promise.all(["é", "", "three"].map(async (text) => ({ text, record: await start(store) })));
    const blobsOf = (text: string) => [blobOf(text), blobOf(`${text}!`)];
    await Promise.all(
      runs.map(({ text, record }) =>
        write(store, record, { blobs: blobsOf(text), record: withStatus(record, "paused", { sealed: `v1.${text}` }) }),
      ),
    );
    for (const { text, record } of runs) {
      expect((await store.run(ADMIN, record.run.id))?.sealed).toBe(`v1.${text}`);
      for (const { digest, bytes } of blobsOf(text)) expect(await store.blob(record.run.id, digest)).toEqual(bytes);
    }
  });

  it("gives a large statement more time, and only that one", async () => {
    const pool = openPool(await server.migratedDatabase(), 1);
    onTestFinished(pool.close);
    const timeouts = [];
    for (const bytes of [0, 32 * 2 ** 20, 0])
      timeouts.push(...(await pool.queryLarge(bytes, "SHOW statement_timeout")));
    expect(timeouts).toEqual(["3s", "11s", "3s"].map((statement_timeout) => ({ statement_timeout })));
  });

  it("commits small writes while a large one waits, and queries fill the pool", async () => {
    const url = await server.migratedDatabase();
    const store = await open(url);
    const [upload, stream] = [await start(store), await start(store)];
    const blob = blobOf("x".repeat(2 ** 20));
    const sql = postgres(url, { max: 1 });
    onTestFinished(() => sql.end());
    const [uploading] = await sql.begin(async (tx) => {
      await tx`LOCK hookline_blobs, hookline_titles`;
      const uploading = write(store, upload, { blobs: [blob] });
      const lists = Promise.all([1, 2, 3].map(() => store.threads(ADMIN, ALL)));
      expect(await say(store, stream, 1, "a")).toBe(true);
      return [{ done: lists.then(() => uploading) }];
    });
    expect(await uploading.done).toBe(true);
    expect((await store.blob(upload.run.id, blob.digest))?.length).toBe(2 ** 20);
  });

  it("gives no commit more than a part of a run's files", async () => {
    const url = await server.migratedDatabase();
    await changed(await open(url), { blobs: times(1000, (i) => blobOf(`${i}`)) });
    const commits = await querySql(url, "SELECT count(*)::int FROM hookline_blobs GROUP BY xmin::text");
    expect(await count(url, "blobs")).toBe(1000);
    expect(Math.max(...commits.map(({ count }) => count))).toBeLessThan(300);
  });

  it("commits an upload while a huge one waits", async () => {
    const url = await server.migratedDatabase();
    const store = await open(url);
    const [huge, upload] = [await start(store), await start(store)];
    const sql = postgres(url, { max: 1 });
    onTestFinished(() => sql.end());
    const [waiting] = await sql.begin(async (tx) => {
      await tx`SELECT FROM hookline_runs WHERE id = ${huge.run.id} FOR UPDATE`;
      const waiting = write(store, huge, { blobs: [blobOf("x".repeat(5 * 2 ** 20))] });
      expect(await write(store, upload, { blobs: [blobOf("x".repeat(2 ** 19))] })).toBe(true);
      return [{ done: waiting }];
    });
    expect(await waiting.done).toBe(true);
  });

  it("goes on writing after a stall that outlasts its lease and a write's deadline, if no run was taken", async () => {
    const store = await open(await server.migratedDatabase(), 1000);
    const record = await start(store);
    // The stall catches these at different stages, from connecting to waiting for the answer.
    const writes = Promise.all([say(store, record, 1, "a"), start(store), start(store)]);
    setImmediate(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, QUERY_MS + 300));
    expect((await writes)[0]).toBe(true);
    expect([await store.adopt(), await allFrames(store, record.run.id)]).toEqual([[], [line("a")]]);
  });

  it("announces a write only when another instance could hear it", async () => {
    const url = await server.migratedDatabase();
    const store = await open(url);
    const [alone, heard] = [await start(store), await start(store)];
    const sql = postgres(url, { max: 1 });
    onTestFinished(() => sql.end());
    const runIds: unknown[] = [];
    await sql.listen("hookline_changed", (notice) => runIds.push(notice.split(" ")[1]));
    await say(store, alone, 1, "a");
    await open(url);
    await say(store, heard, 1, "a");
    await eventually(() => expect(runIds).toEqual([heard.run.id]));
  });

  it("migrates once when instances start together, and refuses a newer schema", async () => {
    const url = await server.freshDatabase();
    await Promise.all([open(url), open(url), open(url), open(url)]);
    await querySql(url, "INSERT INTO hookline_migrations VALUES (99)");
    await expect(open(url)).rejects.toThrow("newer hookline");
  });

  it("fails only the write at fault in a group, and all of that one", async () => {
    const store = await open(await server.migratedDatabase());
    const [good, bad] = [await start(store), await start(store)];
    await say(store, bad, 1, "a");
    const repeat = { frames: { first: 1, lines: [line("again")] }, items: [message(bad, "again")] };
    const results = await Promise.allSettled([say(store, good, 1, "a"), write(store, bad, repeat)]);
    expect(results).toMatchObject([{ value: true }, { reason: expect.any(StoreError) }]);
    expect(await itemsOf(store, bad.run.id)).toEqual([]);
  });

  it("follows and cancels from another instance, with or without a notification", async () => {
    const url = await server.migratedDatabase();
    const onCancel = vi.fn();
    const [writer, other] = [await open(url, undefined, onCancel), await open(url)];
    const [record, unannounced] = [await start(writer), await start(writer)];
    let lines: string[] = [];
    const undo = other.watch(record.run.id, async () => {
      lines = await allFrames(other, record.run.id).catch(() => lines);
    });
    expect(await say(other, record, 1, "not the writer")).toBe(false);
    await say(writer, record, 1, "a");
    await other.requestCancel(record.run.id);
    await eventually(() => expect([lines.length, onCancel.mock.lastCall]).toEqual([1, [record.run.id]]));

    await querySql(
      url,
      `INSERT INTO hookline_frames SELECT seq, 2, 2, '{}' FROM hookline_runs;
      UPDATE hookline_runs SET cancel_requested = true`,
    );
    await eventually(() => expect(lines).toHaveLength(2));
    await eventually(() => expect(onCancel).toHaveBeenCalledWith(unannounced.run.id));
    undo();
  });

  it.each(["bun", "deno"] as const)("gives each run of a frozen instance on %s to one adopter", async (runtime) => {
    const url = await server.migratedDatabase();
    const stores = [await open(url), await open(url)];
    const writer = await startWriter(runtime, url, 10);
    writer.signal("SIGSTOP");
    const adopted: [number, RunRecord][] = [];
    await eventually(async () => {
      await Promise.all(stores.map(async (store, i) => (await store.adopt()).map((run) => adopted.push([i, run]))));
      expect(adopted).toHaveLength(3);
    });
    expect(new Set(adopted.map(([, { run }]) => run.id))).toEqual(new Set(writer.seen.keys()));
    writer.signal("SIGCONT");
    await eventually(() => expect(writer.seen.has("fenced")).toBe(true));
    for (const [i, record] of adopted) await writer.expectNoLoss(stores[i]!, record);
  });

  it("never applies a write that it gave up on", async () => {
    const link = await relay(await server.migratedDatabase());
    const store = await open(link.url);
    const record = await start(store);
    await say(store, record, 1, "a");
    const held: (() => void)[] = [];
    link.held = held;
    await expect(say(store, record, 2, "late")).rejects.toThrow(StoreError);
    await sleep(500);
    link.held = null;
    for (const step of held) step();
    expect(await say(store, record, 2, "b")).toBe(true);
    expect(await allFrames(store, record.run.id)).toEqual([line("a"), line("b")]);
  });

  it("adopts a run that it created without hearing so", async () => {
    const link = await relay(await server.migratedDatabase());
    const store = await open(link.url);
    await start(store);
    const record = newRun();
    link.cutAnswerTo = record.run.id;
    await expect(store.create(ADMIN, record)).rejects.toThrow(StoreError);
    link.cutAnswerTo = "";
    await eventually(async () => expect(await store.adopt()).toEqual([{ ...record, epoch: 2 }]));
  });

  it("fails while Postgres is away, and goes on with the same writers when it is back", async () => {
    const url = await server.migratedDatabase();
    const [writer, other] = [await open(url, 2000), await open(url, 2000)];
    const record = await start(writer);
    await server.stop();
    await expect(say(writer, record, 1, "lost")).rejects.toThrow(StoreError);
    await expect(other.run(ADMIN, record.run.id)).rejects.toThrow(StoreError);
    await sleep(2100);
    await server.start();
    expect(await eventually(() => other.adopt())).toEqual([]);
    expect(await eventually(() => say(writer, record, 1, "a"))).toBe(true);
    expect(await allFrames(other, record.run.id)).toEqual([line("a")]);
  });

  it("fails its probe while the database is read-only, and passes once it is not", async () => {
    const url = await server.migratedDatabase();
    const store = await open(url);
    const name = new URL(url).pathname.slice(1);
    const setReadOnly = (value: string) =>
      querySql(url.replace(name, "postgres"), `ALTER DATABASE ${name} SET default_transaction_read_only = ${value}`);
    await setReadOnly("on");
    await server.restart();
    await eventually(() => expect(store.probe()).rejects.toThrow("read-only"));
    await expect(start(store)).rejects.toThrow("read-only");
    await setReadOnly("off");
    await eventually(() => store.probe());
    await start(store);
  });

  it("keeps a blob once for an owner, and loses none to a deletion on another instance", async () => {
    const url = await server.migratedDatabase();
    const stores = [await open(url), await open(url), await open(url)];
    const blobs = ["a", "b", "c"].map(blobOf);
    await Promise.all(
      stores.map(async (store, i) => {
        for (let round = 0; round < 15; round++) {
          const { run } = await changed(store, { blobs: i % 2 ? blobs.toReversed() : blobs }, { user: "ann" });
          for (const { digest, bytes } of blobs) expect(await store.blob(run.id, digest)).toEqual(bytes);
          await store.deleteThread(ADMIN, run.threadId);
        }
      }),
    );
    expect(await count(url, "blobs")).toBe(0);
    for (const user of ["ann", "ann", "bob"]) await changed(stores[0]!, { blobs }, { user });
    expect(await count(url, "blobs")).toBe(6);
    expect(server.log()).not.toContain("deadlock");
  });

  it("adds to the ledger while another instance's rows in it are locked", async () => {
    const url = await server.migratedDatabase();
    const [one, other] = [await open(url), await open(url)];
    const spends = [spend({ user: "ann" })];
    await changed(one, { spends });
    const sql = postgres(url, { max: 1 });
    onTestFinished(() => sql.end());
    await sql.begin(async (tx) => {
      await tx`SELECT FROM hookline_ledger, hookline_counters FOR UPDATE`;
      await Promise.all([changed(other, { spends }), changed(other, { spends })]);
    });
    expect(await one.spent(TENANT, "ann", today())).toEqual({ tenant: 45, user: 45 });
  });

  it("keeps no erased user's name, and drops their counter after its day", async () => {
    const url = await server.migratedDatabase();
    const store = await open(url);
    await changed(store, { spends: [spend({ user: "annabel" })], title: "annabel" }, { user: "annabel" });
    await eraseAll(store, "annabel");
    const [{ all }] = await querySql(url, "SELECT schema_to_xml('public', true, false, '')::text AS all");
    expect(all).toContain("support");
    expect(all).not.toContain("annabel");
    await querySql(url, "UPDATE hookline_counters SET day = '2000-01-01'");
    await open(url);
    await eventually(async () => expect(await count(url, "counters")).toBe(1));
  });

  describe("a thread of many rows", () => {
    /** 12,000 rows of frames, in a database that refuses to delete more than 5,000 in one statement. */
    async function longThread() {
      const url = await server.migratedDatabase();
      const store = await open(url);
      const fields = { threadId: "long", user: "ann" };
      await finished(store, "a", { ...fields, key: "first" });
      const last = await finished(store, "b", fields);
      await store.saveThreadStates(last.run.id, 1, [{ hook: "mask", state: "ann's" }]);
      await querySql(
        url,
        `INSERT INTO hookline_frames SELECT seq, n, n, '{}' FROM hookline_runs, generate_series(2, 6000) AS n;
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
          BEGIN ASSERT (SELECT count(*) FROM gone) <= 5000; RETURN NULL; END $$;
        CREATE TRIGGER refuse AFTER DELETE ON hookline_frames REFERENCING OLD TABLE AS gone EXECUTE FUNCTION refuse()`,
      );
      return { url, store, last };
    }

    it.each([
      ["deleteThread", (store: Store) => store.deleteThread(ADMIN, "long")],
      ["prune", (store: Store) => pruneAll(store, Date.now() + 1)],
      ["eraseUser", (store: Store) => eraseAll(store, "ann")],
    ])("goes in slices by %s", async (_, remove) => {
      const { url, store } = await longThread();
      await remove(store);
      for (const table of ["frames", "items", "runs", "thread_states", "threads"])
        expect(await count(url, table)).toBe(0);
    });

    it("is gone for readers after the first slice, and the next instance to start removes the rest", async () => {
      const { url, store, last } = await longThread();
      expect(await store.eraseUser(TENANT, "ann")).toEqual({ outcome: "more" });
      expect(await store.run(ADMIN, last.run.id)).toBeNull();
      expect(await allFrames(store, last.run.id)).toEqual([]);
      for (const scope of [ADMIN, asUser("ann")]) {
        expect([(await store.runs(scope, ALL)).data, (await store.threads(scope, ALL)).data]).toEqual([[], []]);
      }
      const again = await store.create(asUser("bob"), newRun({ threadId: "long", user: "bob", key: "first" }));
      expect(again).toMatchObject({ outcome: "created", owner: "bob", history: { items: [] } });
      expect(await store.threadStates(ADMIN, "long")).toEqual([]);
      expect(await store.saveThreadStates(last.run.id, 1, [])).toBe(false);

      await open(url);
      await eventually(async () => expect(await count(url, "threads")).toBe(1));
      expect(await count(url, "frames")).toBe(0);
    });
  });

  describe.skipIf(skipPgBouncer)("behind PgBouncer", () => {
    async function bouncer(settings: string) {
      const { url, close } = await startPgBouncer(await server.freshDatabase(), settings);
      onTestFinished(close);
      return url;
    }

    it("works in session mode, with its statement timeout", async () => {
      const url = await bouncer("pool_mode = session");
      const onCancel = vi.fn();
      const [writer, other] = [await open(url, undefined, onCancel), await open(url)];
      const record = await start(writer);
      await say(writer, record, 1, "a");
      expect(await allFrames(other, record.run.id)).toEqual([line("a")]);
      await other.requestCancel(record.run.id);
      await eventually(() => expect(onCancel).toHaveBeenCalledWith(record.run.id));

      const pool = openPool(url, 1);
      onTestFinished(pool.close);
      expect([...(await pool.query("SHOW statement_timeout"))]).toEqual([{ statement_timeout: "3s" }]);
    });

    it.each(["transaction", "transaction\nserver_round_robin = 1", "statement"])(
      "refuses the mode %j",
      async (mode) => {
        await expect(open(await bouncer(`pool_mode = ${mode}`))).rejects.toThrow("pool_mode = session");
      },
    );
  });
});
