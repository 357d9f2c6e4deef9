// Each job takes one sample of one server. The first column is the job's headline figure.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { rssMb } from "../test/support/memory.ts";
import { CodingSession } from "./coding.ts";
import { fill } from "./fill.ts";
import { cpuMicros } from "./load.ts";
import { heldCharacters } from "./prose.ts";
import { type Server, scratch, startServer } from "./servers.ts";

export type Sample = Record<string, number>;

export interface Job {
  servers: string[];
  rounds?: number;
  sample(server: string): Promise<Sample>;
}

const PEERS = ["floor-parse", "floor-sqlite", "pi", "openai-agents", "ai-sdk", "mastra", "portkey"];
const ALL = ["hookline", "hookline+redact", "hookline+deno", "hookline+postgres", ...PEERS];

async function warm<T>(name: string, measure: (server: Server) => Promise<T>, settings = {}): Promise<T> {
  await using server = await startServer(name, settings);
  await server.drive("burst-200", 8, { runs: 400, durationMs: 1200 });
  return await measure(server);
}

const burst = (server: Server, workload = "burst-2000", streams = 16) =>
  server.drive(workload, streams, { runs: 1600, durationMs: 1500 });

const short = (server: Server, request?: object) =>
  server.drive("burst-1", 8, { runs: 10_000, durationMs: 1500, request });

/** The cost of a unit at ten times the size, over its cost at the smaller one. */
const scaling = (unit: string, size: number, cost: (name: string, size: number) => Promise<number>): Job => ({
  servers: ["hookline"],
  async sample(name) {
    const [small, large] = [await cost(name, size), await cost(name, size * 10)];
    return { ratio: large / small, [`µs ${unit} at ${size}`]: small, [`µs ${unit} at ${size * 10}`]: large };
  },
});

export const JOBS: Record<string, Job> = {
  burst: {
    servers: [...ALL, "hookline+redact+chat"],
    sample: (name) => warm(name, async (server) => ({ "CPU µs a delta": (await burst(server)).cpuMicrosPerDelta })),
  },

  short: {
    servers: ALL,
    sample: (name) => warm(name, async (server) => ({ "CPU µs a run": (await short(server)).cpuMicrosPerDelta })),
  },

  paced: {
    servers: ALL,
    sample: (name) =>
      warm(name, async (server) => {
        const pass = () => server.drive("paced-200-20", 200, { rampMs: 1000 });
        // A burst hardly runs the code that is called once for a batch, so the first pass also pays for compiling it.
        const [first, report] = [await pass(), await pass()];
        const { p50, p99 } = report.addedLatencyMs!;
        return {
          "CPU µs a delta": report.cpuMicrosPerDelta,
          "delay p50 ms": p50,
          "delay p99 ms": p99,
          "peak MB": report.peakRssMb,
          "first pass: CPU": first.cpuMicrosPerDelta,
          "first pass: p99": first.addedLatencyMs!.p99,
        };
      }),
  },

  turn: {
    servers: ["hookline", "hookline+redact+mask", "pi"],
    async sample(name) {
      await using server = await startServer(name, { TURN: "1" });
      await server.drive("turn-10-2", 16, { runs: 200 });
      const report = await server.drive("turn-300-20", 200, { rampMs: 4000 });
      return {
        "CPU ms a turn": report.cpuMs / report.runs,
        "first token p50 ms": report.firstTokenMs!.p50,
        "delay p99 ms": report.addedLatencyMs!.p99,
      };
    },
  },

  agent: {
    servers: ["hookline+chat", "hookline+redact+mask+chat", "portkey"],
    async sample(name) {
      await using server = await startServer(name, { AGENT: "1" });
      const turns = 50;
      /** The CPU time of a conversation after its first turn, in which all is new. */
      async function converse(seed: number): Promise<number> {
        const session = new CodingSession(seed, 400_000);
        const more = { request: session.request, onResponse: (text: string) => session.answer(text) };
        await server.drive("agent-20", 1, more);
        return (await server.drive("agent-20", 1, { ...more, runs: turns })).cpuMs;
      }
      for (const seed of [0, 1]) await converse(seed);
      return { "CPU ms a turn": ((await converse(2)) + (await converse(3))) / (2 * turns) };
    },
  },

  cold: {
    servers: ALL,
    async sample(name) {
      await using server = await startServer(name);
      await server.drive("burst-1", 1);
      const ms = performance.now() - server.began;
      await sleep(200);
      return { "ms to first answer": ms, "idle MB": rssMb(server.pid) };
    },
  },

  open: {
    servers: ["hookline", "hookline+deno", "hookline+postgres"],
    rounds: 1,
    async sample(name) {
      await using server = await startServer(name);
      await server.drive("burst-1", 1);
      const before = rssMb(server.pid);
      const report = await server.drive("paced-30-1000", 5000, { rampMs: 10_000, timeoutMs: 120_000 });
      return { "kB a stream": ((report.peakRssMb - before) * 1024) / 5000, "delay p99 ms": report.addedLatencyMs!.p99 };
    },
  },

  deltas: scaling("a delta", 2000, (name, size) =>
    warm(name, async (server) => (await burst(server, `burst-${size}`, 1)).cpuMicrosPerDelta),
  ),

  hooks: scaling("a hook and delta", 10, (name, size) =>
    warm(name, async (server) => (await burst(server)).cpuMicrosPerDelta / size, { HOOKS: String(size) }),
  ),

  items: scaling("an item", 1000, (name, size) =>
    warm(name, async (server) => {
      const input = Array.from({ length: size }, (_, i) => ({
        role: i % 2 ? "user" : "assistant",
        content: `message ${i}`,
      }));
      await server.drive("burst-1", 1, { request: { threadId: "long", input } });
      const runs = 50;
      // Each run adds two items to the thread that the next one loads.
      return (
        (await server.drive("burst-1", 1, { runs, request: { threadId: "long" } })).cpuMicrosPerDelta / (size + runs)
      );
    }),
  ),

  store: {
    servers: ["hookline"],
    rounds: 1,
    async sample(name) {
      const DB = join(scratch, "filled.db");
      const measure = async (server: Server) =>
        [(await short(server)).cpuMicrosPerDelta, await listing(server)] as const;
      await fill(DB, 100_000);
      const [start, list] = await warm(name, measure, { DB });
      await fill(DB, 900_000);
      const [laterStart, laterList] = await warm(name, measure, { DB });
      rmSync(DB);
      return {
        "µs a run at 100,000": start,
        "at 1,000,000": laterStart,
        "µs a list at 100,000": list,
        "a list at 1,000,000": laterList,
      };
    },
  },

  soak: {
    servers: ["hookline"],
    rounds: 1,
    async sample(name) {
      await using server = await startServer(name);
      const sample: Sample = {};
      for (let runs = 10_000; runs <= 50_000; runs += 10_000) {
        await server.drive("burst-1", 8, { runs: 10_000 });
        sample[`MB after ${runs}`] = rssMb(server.pid);
      }
      return sample;
    },
  },

  prose: { servers: ["hookline"], rounds: 1, sample: heldCharacters },
};

/** CPU time for one page of a list, over filters that match everything and nothing. */
async function listing({ origin, pid }: Server): Promise<number> {
  const paths = [
    "runs?",
    "runs?status=failed&",
    "runs?agent=burst-1&status=completed&",
    "runs?agent=none&",
    "threads?",
  ];
  const requests = 3000;
  const before = cpuMicros(pid);
  for (let i = 0; i < requests; i++) {
    const response = await fetch(`${origin}/v1/${paths[i % paths.length]}limit=20`);
    const text = await response.text();
    if (!response.ok) throw new Error(`${response.url}: ${text}`);
  }
  return (cpuMicros(pid) - before) / requests;
}
