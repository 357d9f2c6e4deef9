import { setTimeout as sleep } from "node:timers/promises";
import { hasProc } from "../../test/support/memory.ts";
import { growth, type Scenario, type Server, site, times } from "./rig.ts";

// Each of these fills a store with one process and reads it with another, whose peak memory is then that of the reads.

/** About twice what is usual, since most of that is garbage, which is collected when the runtime sees fit. */
const MOST_GROWTH_MB = 450;

async function sizeOf(server: Server, path: string): Promise<number> {
  let size = 0;
  for await (const bytes of (await server.request("GET", path)).body!) size += bytes.length;
  return size;
}

export const stalledFollowers: Scenario = async (rig) => {
  if (!hasProc) return undefined;
  const start = site(rig);
  const writer = await start();
  const runs = [];
  for (let i = 0; i < (rig.short ? 3 : 50); i++) {
    const { runId, raw } = await writer.stream({ agent: "long", input: "4" });
    runs.push({ runId, size: raw.replaceAll(": ping\n\n", "").length });
  }
  await writer.kill("SIGTERM");

  const server = await start();
  const path = (i: number) => `/v1/runs/${runs[i % runs.length].runId}/events`;
  async function follow(pathOf: (i: number) => string): Promise<void> {
    await times(100, (i) => server.stall("GET", pathOf(i)));
    // The sockets' buffers fill first.
    await sleep(1000);
  }
  const grown = await growth(server, () => follow(() => path(0)));
  await follow(path);
  return [
    ["MB for 100 followers of one answer of 4 MB", grown, MOST_GROWTH_MB],
    [`MB held with 100 more, of ${runs.length} such answers`, (await server.gauge()).heldMb, 200],
    ["bytes lost to one who reads", runs[0].size - (await sizeOf(server, path(0))), 0],
  ];
};

export const largeThread: Scenario = async (rig) => {
  if (!hasProc) return undefined;
  const mb = rig.short ? 30 : 100;
  const start = site(rig);
  const writer = await start();
  const { id } = (await writer.run({ agent: "dump", input: String(mb), threadId: "large" })).body;
  await writer.kill("SIGTERM");

  const server = await start();
  async function page(): Promise<number> {
    let size = 0;
    for (let cursor = "0"; cursor; ) {
      const { data, nextCursor } = await server.get(`/v1/threads/large/items?limit=1000&cursor=${cursor}`);
      for (const { output = "" } of data) size += output.length;
      cursor = nextCursor;
    }
    return size;
  }
  const sizes: number[] = [];
  const grown = await growth(server, async () => {
    for (const read of [page, () => sizeOf(server, `/v1/runs/${id}`), () => sizeOf(server, "/v1/users/ann/export")]) {
      sizes.push(...(await times(8, read)));
    }
  });
  return [
    [`MB for 8 reads each of ${mb} MB: items, run, export`, grown, MOST_GROWTH_MB],
    ["reads that fell short", sizes.filter((size) => size < mb * 1_000_000).length, 0],
  ];
};

export const pausedList: Scenario = async (rig) => {
  if (!hasProc) return undefined;
  const runs = rig.short ? 20 : 100;
  const start = site(rig);
  const writer = await start();
  for (let i = 0; i < runs; i++) await writer.run({ agent: "pay", metadata: { mb: 2 } });
  await writer.kill("SIGTERM");

  const server = await start();
  let listed: number[] = [];
  const grown = await growth(server, async () => {
    listed = await times(8, () => server.count("status=paused"));
  });
  return [
    [`MB to list ${runs} paused runs of 2 MB`, grown, 30],
    ["runs left out", runs - Math.min(...listed), 0],
  ];
};
