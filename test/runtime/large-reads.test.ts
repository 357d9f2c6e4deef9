import { memoryStore } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { expect, onTestFinished, test, vi } from "vitest";
import { scratch, serveScript } from "../support/app.ts";
import { readStream } from "../support/frames.ts";
import { PEOPLE } from "../support/people.ts";
import { onEveryStore } from "../support/stores.ts";
import { callThenAnswer, spyTool } from "../support/tools.ts";

const MiB = 2 ** 20;
/** Wherever it is cut into parts, some cut falls inside a surrogate pair. */
const LONG = "a😀".repeat(MiB / 2);

onEveryStore((database) => {
  test("a long frame is replayed exactly, from before it, at it or after it", async () => {
    const server = await serveScript([["Here: ", LONG]], {}, { store: (await database()).open() });
    const { raw, runId, ids } = await server.stream();
    for (const id of ids.slice(0, -1)) {
      const replay = await server.events(runId, id);
      expect(replay.raw === raw.slice(raw.indexOf(`\n\nid: ${id + 1}\n`) + 2).replaceAll(": ping\n\n", "")).toBe(true);
    }
  });

  test("a paused run is shown without reading its seal", async () => {
    const store = (await database()).open();
    const hooks = [{ name: "ask", beforeTool: () => ({ ask: "?" }) }];
    const server = await serveScript(callThenAnswer(["pay"]), { tools: { pay: spyTool() }, hooks }, { store });
    const { runId } = await server.stream();
    const read = vi.spyOn(store, "run");
    expect((await server.get(`/v1/runs/${runId}`)).status).toBe("paused");
    await server.get(`/v1/runs/${runId}/trace`);
    await server.events(runId);
    // The memory store has nothing to read.
    const records = await Promise.all(read.mock.results.map(({ value }) => value));
    expect(new Set(records.map(({ sealed }) => sealed === null))).toEqual(new Set([store.kind !== "memory"]));
  });

  test("a large run is read, and exported, a page at a time", async () => {
    const store = (await database()).open();
    const tools = { dump: spyTool(() => "x".repeat(MiB / 2)) };
    const started = await serveScript(callThenAnswer(Array(16).fill("dump")), { tools }, { store, auth: PEOPLE });
    const server = started.as("ann");
    const { body: run } = await server.run({ input: Array(5).fill({ role: "user", content: "hi" }) });
    const paged = vi.spyOn(store, "runItemPage");

    const headers = { authorization: "Bearer ann" };
    const unread = await started.app.fetch(new Request(`${server.url}/v1/runs/${run.id}`, { headers }));
    expect(paged.mock.calls.length).toBeLessThan(5);
    expect(await unread.json()).toEqual(run);
    expect(paged.mock.calls.length).toBeGreaterThan(6);
    const exported = await (await server.request("GET", "/v1/users/ann/export")).text();
    expect(JSON.parse(exported.split("\n")[1]!)).toEqual({ type: "run", run });

    const cut = await started.app.fetch(new Request(`${server.url}/v1/runs/${run.id}`, { headers }));
    await server.request("DELETE", `/v1/threads/${run.threadId}`);
    await expect(cut.json()).rejects.toThrow();
  });

  test("a page of items ends at about a megabyte, however many are packed in a few rows", async () => {
    const server = await serveScript(() => "ok", {}, { store: (await database()).open() });
    const texts: string[] = [];
    for (let run = 0; run < 3; run++) {
      const input = Array.from({ length: 13 }, (_, i) => ({ role: "user", content: `${run}.${i}`.padEnd(MiB / 8) }));
      await server.run({ threadId: "t", input });
      texts.push(...input.map(({ content }) => content.trim()), "ok");
    }
    for (const limit of [1000, 5]) {
      const read: string[] = [];
      for (let cursor = "0"; cursor; ) {
        const page = await server.get(`/v1/threads/t/items?limit=${limit}&cursor=${cursor}`);
        expect(JSON.stringify(page).length).toBeLessThan(1.6 * MiB);
        read.push(...page.data.map(({ text }) => text.trim()));
        cursor = page.nextCursor;
      }
      expect(read).toEqual(texts);
    }
  });
});

test("an input whose bulk is JSON is stored in chunks of about a page", async () => {
  const store = memoryStore();
  const server = await serveScript(() => "ok", { accepts: ["tools"] }, { store });
  const call = (i: number) => ({ callId: `c${i}`, name: "dump", input: {}, output: { text: "x".repeat(MiB / 10) } });
  const input = Array.from({ length: 32 }, (_, i) => ({ role: "assistant", content: "", toolCalls: [call(i)] }));
  await server.run({ threadId: "t", input: [...input, { role: "user", content: "hi" }] });
  const blob = vi.spyOn(store, "blob");
  await server.get("/v1/threads/t/items?limit=1");
  expect(blob.mock.settledResults[0]!.value.length).toBeLessThan(1.2 * MiB);
});

test("followers who do not read share one read of a long frame, and are each given only a part of it", async () => {
  const store = memoryStore();
  const frames = vi.spyOn(store, "frames");
  const server = await serveScript([LONG], {}, { store });
  const { runId, types } = await server.stream();
  const url = `${server.url}/v1/runs/${runId}/events?after=${types.indexOf("text.delta")}`;

  const responses = await Promise.all(Array.from({ length: 20 }, () => server.app.fetch(new Request(url))));
  const last = responses.pop()!;
  for (const { body } of responses) {
    const reader = body!.getReader();
    expect((await reader.read()).value!.length).toBeLessThan(MiB / 2);
    reader.releaseLock();
  }
  expect(frames).toHaveBeenCalledTimes(1);
  expect((await readStream(last)).text === LONG).toBe(true);
  await Promise.all(responses.map(({ body }) => body!.cancel()));
});

test("a long delta that is replayed in another protocol comes in parts, which join to it", async () => {
  const server = await serveScript([LONG]);
  const body = { stream: true, messages: [{ role: "user", content: "hi" }] };
  const ask = async () =>
    (await server.request("POST", "/v1/chat/completions", body, { "idempotency-key": "k" })).text();
  await ask();
  const chunks = Array.from((await ask()).matchAll(/^data: (\{.*)/gm), ([, json]) => JSON.parse(json!));
  const parts = chunks.map(({ choices }) => choices[0].delta.content ?? "");
  expect(parts.every((part) => part.length < MiB / 2 && part.isWellFormed())).toBe(true);
  expect(parts.join("") === LONG).toBe(true);
});

/** Gives the number of turns of the event loop since it was called. */
function countTurns() {
  let turns = 0;
  let turn = setImmediate(function count() {
    turns++;
    turn = setImmediate(count);
  });
  onTestFinished(() => clearImmediate(turn));
  return () => turns;
}

/** Reads this many parts of a long frame, and any pings among them. */
async function takeParts(reader: ReadableStreamDefaultReader<Uint8Array>, count: number) {
  for (let taken = 0; taken < count; ) if ((await reader.read()).value!.length > 100) taken++;
}

test("followers who all ask for more of a long frame at once take turns", async () => {
  const server = await serveScript([LONG]);
  const { runId, types } = await server.stream();
  const url = `${server.url}/v1/runs/${runId}/events?after=${types.indexOf("text.delta")}`;
  const follow = async () => (await server.app.fetch(new Request(url))).body!.getReader();
  const readers = await Promise.all(Array.from({ length: 20 }, follow));
  await Promise.all(readers.map((reader) => takeParts(reader, 2)));

  const turns = countTurns();
  await Promise.all(readers.map((reader) => takeParts(reader, 2)));
  expect(turns()).toBeGreaterThan(15);
  await Promise.all(readers.map((reader) => reader.cancel()));
});

test("followers who wait for one slow read of a long frame take turns too", async () => {
  const store = sqliteStore(`${scratch()}/db`);
  const hooks = [{ name: "short", events: ["output.ready", "run.complete"], onEvent: () => null }];
  const server = await serveScript(() => "x".repeat(17 * MiB), { hooks }, { store });
  const [one, other] = [await server.stream(), await server.stream()];
  const follow = async ({ runId, types }) => {
    const url = `${server.url}/v1/runs/${runId}/events?after=${types.indexOf("text.delta")}`;
    return (await server.app.fetch(new Request(url))).body!.getReader();
  };
  const readers = await Promise.all(Array.from({ length: 20 }, () => follow(one)));
  await Promise.all(readers.map((reader) => takeParts(reader, 1)));
  // Each has been given its next part by the time this one has its first, and there is room to keep only one of the frames.
  const evicting = await follow(other);
  await takeParts(evicting, 1);

  const turns = countTurns();
  const { frames } = store;
  store.frames = async (runId, after) => {
    while (turns() < 50) await new Promise(setImmediate);
    return frames(runId, after);
  };
  const servedAt = await Promise.all(readers.map((reader) => takeParts(reader, 2).then(turns)));
  expect(Math.min(...servedAt)).toBeGreaterThanOrEqual(50);
  expect(new Set(servedAt).size).toBeGreaterThan(15);
  await Promise.all([...readers, evicting].map((reader) => reader.cancel()));
});

test("followers of more long frames than are kept still share their reads, when the store is slow", async () => {
  const store = sqliteStore(`${scratch()}/db`);
  const server = await serveScript(() => "x".repeat(4 * MiB), {}, { store });
  const runIds: string[] = [];
  while (runIds.length < 12) runIds.push((await server.stream()).runId);
  const read = store.frames.bind(store);
  const frames = vi.spyOn(store, "frames").mockImplementation(async (runId, after) => {
    await new Promise(setImmediate);
    return read(runId, after);
  });
  async function follow(runId: string) {
    const response = await server.app.fetch(new Request(`${server.url}/v1/runs/${runId}/events`));
    return (await response.arrayBuffer()).byteLength;
  }
  const sizes = await Promise.all([...runIds, ...runIds].map(follow));
  expect(Math.min(...sizes)).toBeGreaterThan(12 * MiB);
  // A run is three long frames and its end. The first may be read twice, since nobody knows beforehand that it is long.
  expect(frames.mock.calls.length).toBeLessThanOrEqual(5 * runIds.length);
});

/** Stores runs whose first delta is huge and whose later ones are only long, and gives a function that follows one. */
async function hugeThenLong(count: number) {
  const store = memoryStore();
  const hooks = [{ name: "short", events: ["output.ready", "run.complete"], onEvent: () => null }];
  const deltas = [2 * MiB, ...Array(5).fill(MiB / 3)].map((length) => "x".repeat(length));
  const server = await serveScript(() => deltas, { hooks }, { store });
  const runs = await Promise.all(Array.from({ length: count }, () => server.stream()));
  const follow = async ({ runId, text }) => {
    const replay = await readStream(await server.app.fetch(new Request(`${server.url}/v1/runs/${runId}/events`)));
    expect(replay.text === text).toBe(true);
  };
  return { store, runs, follow, hugeId: runs[0]!.types.indexOf("text.delta") + 1 };
}

test("a read of a huge frame that hangs does not stop other followers", async () => {
  const { store, runs, follow, hugeId } = await hugeThenLong(2);
  const [hanging, back] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const read = store.frames.bind(store);
  store.frames = async (runId, after) => {
    if (runId === runs[0]!.runId && after === hugeId) await Promise.all([hanging.resolve(), back.promise]);
    return read(runId, after);
  };
  const stuck = follow(runs[0]!);
  await hanging.promise;
  await follow(runs[1]!);
  back.resolve();
  await stuck;
});

test("once past a huge frame, followers read side by side again", async () => {
  const { store, runs, follow, hugeId } = await hugeThenLong(4);
  const read = store.frames.bind(store);
  let [underWay, most] = [0, 0];
  store.frames = async (runId, after) => {
    if (after <= hugeId) return read(runId, after);
    most = Math.max(most, ++underWay);
    for (let turn = 0; turn < 20; turn++) await new Promise(setImmediate);
    underWay--;
    return read(runId, after);
  };
  await Promise.all(runs.map(follow));
  expect(most).toBe(runs.length);
});

test("followers who are catching up take turns with other requests, and share their reads", async () => {
  const store = memoryStore();
  const server = await serveScript([Array(8).fill("x".repeat(MiB / 8))], {}, { store });
  const { runId, text } = await server.stream();
  const frames = vi.spyOn(store, "frames");
  const turns = countTurns();
  const follow = async () => readStream(await server.app.fetch(new Request(`${server.url}/v1/runs/${runId}/events`)));
  const replays = await Promise.all(Array.from({ length: 20 }, follow));
  expect(replays.every((replay) => replay.text === text)).toBe(true);
  expect(turns()).toBeGreaterThan(40);
  expect(frames.mock.calls.length).toBeLessThan(40);
});

test("a page of a long input opens only the chunk that it shows", async () => {
  const store = memoryStore();
  const server = await serveScript(["ok"], {}, { store });
  await server.run({ threadId: "t", input: Array(5000).fill({ role: "user", content: "hi" }) });
  const blob = vi.spyOn(store, "blob");
  expect((await server.get("/v1/threads/t/items")).data).toHaveLength(100);
  expect((await blob.mock.results[0]!.value).length).toBeLessThan(64 * 1024);
});

test("a large file is exported in pieces, which join to one line", async () => {
  const server = await serveScript(["ok"], { accepts: ["files"] }, { auth: PEOPLE });
  const data = btoa("0123456789".repeat(200_000));
  await server.as("ann").run({ input: [{ role: "user", content: "hi", files: [{ mediaType: "text/plain", data }] }] });
  const headers = { authorization: "Bearer ann" };
  const { body } = await server.app.fetch(new Request(`${server.url}/v1/users/ann/export`, { headers }));
  const pieces: Uint8Array[] = await Array.fromAsync(body!);
  expect(Math.max(...pieces.map(({ length }) => length))).toBeLessThan(1.1 * MiB);
  expect(JSON.parse(Buffer.concat(pieces).toString().split("\n")[2]!).file.data === data).toBe(true);
});

test("a chat that refers to many stored files reads their run's items once", async () => {
  const store = memoryStore();
  const server = await serveScript(() => "ok", { accepts: ["files"] }, { store });
  const files = Array.from({ length: 20 }, (_, i) => ({ mediaType: "text/plain", data: btoa(`file ${i}`) }));
  const { body: run } = await server.run({ input: [{ role: "user", content: "hi", files }] });
  const stored = run.items.flatMap((item) => (item.type === "message" && item.files) || []);
  const parts = stored.map(({ id, mediaType }) => ({ type: "file", mediaType, url: `/v1/files/${id}` }));
  const pages = vi.spyOn(store, "runItemPage");
  await (await server.request("POST", "/v1/ai-sdk/main", { messages: [{ id: "m", role: "user", parts }] })).text();
  expect(server.model.requests).toHaveLength(2);
  expect(pages).toHaveBeenCalledTimes(1);
});
