import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import type { RunRecord, Store } from "../../src/store/store.ts";
import { allFrames, line, say } from "./fixtures.ts";
import { eventually } from "./suite.ts";

const local = (path: string) => fileURLToPath(new URL(path, import.meta.url));

/** Starts writer-process.ts, and waits until each of its runs has `frames` frames. */
export async function startWriter(runtime: "bun" | "deno", target: string, frames: number) {
  const args = [...(runtime === "deno" ? ["run", "-A"] : []), local("writer-process.ts"), target];
  const child = spawn(local(`../../node_modules/.bin/${runtime}`), args, {
    stdio: ["ignore", "pipe", "inherit"],
    env: process.env,
    // Deno's launcher may be a wrapper, so signals go to the group.
    detached: true,
  });
  const closed = once(child, "close");
  const signal = (name: NodeJS.Signals) => process.kill(-child.pid!, name);
  async function kill() {
    if (child.exitCode === null && child.signalCode === null) signal("SIGKILL");
    await closed;
  }
  onTestFinished(kill);

  const seen = new Map<string, number>();
  createInterface(child.stdout).on("line", (text) => seen.set(text.split(" ")[0]!, Number(text.split(" ")[1])));
  await eventually(() => expect([...seen.values()].filter((last) => last >= frames)).toHaveLength(3));

  /** Every frame that the writer was told is committed is there, in order, and the adopter can add the next. */
  async function expectNoLoss(store: Store, record: RunRecord) {
    const lines = await allFrames(store, record.run.id);
    expect(lines.length).toBeGreaterThanOrEqual(seen.get(record.run.id)!);
    expect(lines).toEqual(lines.map((_, i) => line(i + 1)));
    expect(await say(store, record, lines.length + 1, lines.length + 1)).toBe(true);
  }
  return { seen, signal, kill, expectNoLoss };
}
