// Drives a server that relays upstream.ts, and reads its CPU time and memory from /proc, so Linux only.
// Warm the server first, and give it a second or more of work: CPU time comes in 10 ms ticks.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { rssMb } from "../test/support/memory.ts";
import { delayMs, stamp, wordScanner } from "./words.ts";

export interface LoadOptions {
  url: string;
  /** The JSON body of each request. */
  body(): string;
  /** Is given the whole of each response. */
  onResponse?(text: string): void;
  headers?: Record<string, string>;
  /** The server process whose CPU time and memory are read. */
  pid: number;
  concurrency: number;
  runs: number;
  /** Deltas each run must deliver. A run that delivers another number counts as failed. */
  deltas?: number;
  /** Spread the first requests over this long. */
  rampMs?: number;
  /** Start no further run after this long. */
  durationMs?: number;
  /** Abort whatever is still open after this long. Default 60 s. */
  timeoutMs?: number;
}

/** User plus system time of all threads. */
export function cpuMicros(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return (Number(fields[11]) + Number(fields[12])) * 10_000;
}

const round = (value: number) => Math.round(value * 100) / 100;

function percentiles(values: number[]) {
  if (values.length === 0) return null;
  const sorted = Float64Array.from(values).sort();
  const at = (q: number) => round(sorted[Math.ceil(q * sorted.length) - 1] ?? NaN);
  return { p50: at(0.5), p99: at(0.99) };
}

export async function load(options: LoadOptions) {
  const { url, body, pid, concurrency, rampMs = 0, durationMs = Infinity } = options;
  const signal = AbortSignal.timeout(options.timeoutMs ?? 60_000);
  const firstToken: number[] = [];
  const delays: number[] = [];
  const errors: string[] = [];
  let runs = 0;
  let deltas = 0;
  let bytes = 0;

  async function run() {
    const began = performance.now();
    let last = -1;
    let seen = 0;
    let received = 0;
    const scan = wordScanner((index, sent) => {
      if (index <= last) return; // a later event that repeats the text
      last = index;
      if (seen++ === 0) firstToken.push(performance.now() - began);
      if (sent) delays.push(delayMs(sent, received));
      deltas++;
    });
    const headers = { "content-type": "application/json", ...options.headers };
    const response = await fetch(url, { method: "POST", headers, body: body(), signal });
    if (!response.ok || !response.body) throw new Error(`HTTP ${response.status}`);
    const decoder = new TextDecoder();
    let whole = "";
    for await (const chunk of response.body) {
      received = stamp();
      bytes += chunk.length;
      const text = decoder.decode(chunk, { stream: true });
      scan(text);
      if (options.onResponse) whole += text;
    }
    options.onResponse?.(whole);
    const expected = options.deltas ?? Math.max(last + 1, 1);
    if (seen !== expected) throw new Error(`${seen} of ${expected} deltas arrived in order`);
  }

  let peakRss = rssMb(pid);
  const sampler = setInterval(() => {
    peakRss = Math.max(peakRss, rssMb(pid));
  }, 25);
  const cpuBefore = cpuMicros(pid);
  const start = performance.now();
  await Promise.all(
    Array.from({ length: concurrency }, async (_, worker) => {
      if (rampMs) await sleep((worker / concurrency) * rampMs);
      while (runs < options.runs && !signal.aborted && performance.now() - start < durationMs) {
        runs++;
        await run().catch((error) => errors.push(String(error)));
      }
    }),
  );
  const wallMs = performance.now() - start;
  const cpu = cpuMicros(pid) - cpuBefore;
  clearInterval(sampler);

  return {
    runs,
    failed: errors.length,
    firstError: errors[0] ?? null,
    deltas,
    wallMs: round(wallMs),
    cpuMs: cpu / 1000,
    cpuMicrosPerDelta: round(cpu / deltas),
    bytesPerDelta: round(bytes / deltas),
    peakRssMb: round(Math.max(peakRss, rssMb(pid))),
    firstTokenMs: percentiles(firstToken),
    /** Upstream write to client read, paced workloads only. Drive upstream directly for the baseline. */
    addedLatencyMs: percentiles(delays),
  };
}
