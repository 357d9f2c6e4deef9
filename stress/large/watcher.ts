// Watches one server from a process of its own, so that nothing which the sender does holds it up. It probes /healthz,
// keeps another tenant's streams going, and kills the server if its memory passes the cap.
//
// On a shared machine a probe may be slow only because a process got no core. Linux counts how long each thread has
// waited for one, so the waits of the server's main thread and of this one are taken off a probe's time. What is left
// is the server's own doing, whether it computed or was blocked.

import { once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { api } from "../../test/support/api.ts";
import { rssMb } from "../../test/support/memory.ts";
import { STEADY_WORDS } from "./provider.ts";
import { threadTimes } from "./trial.ts";

/** What happened since the watcher was last asked. */
export interface Watched {
  /** The slowest probe by the clock, and the slowest without the waits for a core. */
  wallMs: number;
  heldMs: number;
  peakMb: number;
  streams: number;
  failures: string[];
}

const STREAMS = 5;
const [url = "", pid, cap] = process.argv.slice(2);
const fresh = (): Watched => ({ wallMs: 0, heldMs: 0, peakMb: 0, streams: 0, failures: [] });
let watched = fresh();
let capMb = Number(cap);

const { hostname, port, host } = new URL(url);
const socket = connect(Number(port), hostname).on("error", () => {});
const closed = new Promise((resolve) => socket.on("close", resolve));
const queuedMs = () => threadTimes(Number(pid)).queuedMs + threadTimes(process.pid).queuedMs;

async function probe(): Promise<void> {
  const [began, queued] = [performance.now(), queuedMs()];
  socket.write(`GET /healthz HTTP/1.1\r\nhost: ${host}\r\n\r\n`);
  let answer = "";
  while (!answer.endsWith("}") && !socket.destroyed) answer += await Promise.race([once(socket, "data"), closed]);
  const wallMs = performance.now() - began;
  watched.wallMs = Math.max(watched.wallMs, Math.round(wallMs));
  watched.heldMs = Math.max(watched.heldMs, Math.round(wallMs - (queuedMs() - queued)));
  if (!answer.startsWith("HTTP/1.1 200")) throw new Error(`/healthz gave ${JSON.stringify(answer)}`);
}

async function stream(): Promise<void> {
  const { text, raw } = await api(url).as("other.bob").stream({ agent: "steady" });
  watched.streams++;
  if (text !== STEADY_WORDS.join("") || !raw.includes('"status":"completed"')) throw new Error(raw.slice(-300));
}

function weigh(): void {
  watched.peakMb = Math.max(watched.peakMb, Math.round(rssMb(Number(pid))));
  if (watched.peakMb > capMb) process.kill(Number(pid), "SIGKILL");
}

async function repeat(work: () => unknown, pauseMs: number): Promise<void> {
  try {
    for (; ; await sleep(pauseMs)) await work();
  } catch (error) {
    watched.failures.push(String(error));
    if (!socket.destroyed) setTimeout(repeat, 100, work, pauseMs);
  }
}

let probing = Promise.resolve();
void repeat(() => (probing = probe()), 10);
void repeat(weigh, 10);
for (let i = 0; i < STREAMS; i++) setTimeout(repeat, i * 100, stream, 0);

// A message asks what has happened, and may set another cap.
process.on("disconnect", () => process.exit());
process.on("message", async (message: { capMb?: number }) => {
  capMb = message.capMb ?? capMb;
  await probing.catch(() => {});
  process.send?.(watched);
  watched = fresh();
});
