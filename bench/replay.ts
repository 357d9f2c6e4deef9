// bun bench/replay.ts [RUNS]
//
// Stores that many runs (10,000) in SQLite, serves them, and replays a tenth and then all of them under a lower limit.
// Threads have two turns, half of the runs are streamed, and half call a tool. It reads /proc, and so needs Linux.

import { mkdtempSync, rmSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { createApp } from "../src/index.ts";
import { sqliteStore } from "../src/sqlite.ts";
import { peakRssMb } from "../test/support/memory.ts";
import { inParallel } from "../test/support/parallel.ts";
import { cpuMicros } from "./load.ts";
import config from "./replay.config.ts";

const runs = Number(process.argv[2] ?? 10_000);
const folder = mkdtempSync(join(tmpdir(), "hookline-"));
const db = join(folder, "db");
const cli = (...args: string[]) => [
  process.execPath,
  join(import.meta.dirname, "../src/cli.ts"),
  ...args,
  "--config",
  join(import.meta.dirname, "replay.config.ts"),
];

/** Gives the time from which the last tenth was stored. */
async function fill(): Promise<string> {
  const app = await createApp({ ...config, store: sqliteStore(db) });
  let from = "";
  await inParallel(16, Array(runs / 2).keys(), async (i) => {
    if (i === Math.floor(runs * 0.45)) from = new Date().toISOString();
    for (const input of ["Where is my order?", `Refund ${(i * 37) % 1000}`]) {
      const body = JSON.stringify({ input, threadId: `t${i}` });
      await (
        await app.fetch(new Request(`http://localhost/v1/runs${i % 2 ? "/stream" : ""}`, { method: "POST", body }))
      ).text();
    }
  });
  await app.close();
  return from;
}

const from = await fill();
const server = Bun.spawn(cli("serve", "--port", "0", "--db", db), { stdout: "pipe" });
try {
  const { value } = await server.stdout.getReader().read();
  const url = /http:\/\/[\w.:]+/.exec(new TextDecoder().decode(value))![0];
  for (const selection of [["--from", from], []]) {
    const [began, before] = [performance.now(), cpuMicros(server.pid)];
    const env = { ...process.env, REFUND_LIMIT: "800" };
    const replay = Bun.spawn(cli("replay", "--url", url, "--json", ...selection), { env, stderr: "pipe" });
    const errors = replay.stderr.text();
    let peak = 0;
    const sampler = setInterval(() => {
      if ((replay.exitCode ?? replay.signalCode) === null) peak = Math.max(peak, peakRssMb(replay.pid));
    }, 100);
    const totals = (await replay.stdout.text()).trim().split("\n").at(-1);
    clearInterval(sampler);
    await replay.exited;
    if (!totals?.startsWith('{"runs"')) throw new Error(`the replay failed: ${await errors}`);
    const { cpuTime } = replay.resourceUsage()!;
    console.log(totals, {
      wallSeconds: Math.round(performance.now() - began) / 1000,
      replayCpuSeconds: Number(cpuTime.total) / 1e6,
      serverCpuSeconds: (cpuMicros(server.pid) - before) / 1e6,
      replayPeakMb: Math.round(peak),
      load: loadavg()[0],
    });
  }
} finally {
  server.kill();
  await server.exited;
  rmSync(folder, { recursive: true });
}
