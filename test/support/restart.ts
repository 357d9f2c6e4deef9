import { type AgentConfig, createApp, type Model } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import { onTestFinished } from "vitest";
import { StoreError } from "../../src/store/store.ts";
import { api } from "./api.ts";
import { scratch } from "./app.ts";
import { aborted } from "./tools.ts";

/**
 * Plays `before`. Its next reply thinks, says "Wrong" and begins a call to `look`, and then hangs until its run stops or
 * `goOn` is called. Every later one is `after`.
 */
export function cutOnce(before: object[] = [], after: object = { reasoning: "Thought.", text: "Right." }) {
  const [cut, goOn] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const script = scriptedModel((_, call) => before[call] ?? after);
  let calls = 0;
  const model: Model = {
    name: "cut-once",
    async *stream(request) {
      if (calls++ !== before.length) return yield* script.stream(request);
      yield [
        { type: "reasoning", text: "Hm." },
        { type: "text", text: "Wrong" },
        { type: "call", name: "look" },
      ];
      cut.resolve();
      await Promise.race([goOn.promise, aborted(request.signal)]);
      request.signal.throwIfAborted();
      yield [{ type: "text", text: " still" }];
      await aborted(request.signal);
    },
  };
  return { model, cut: cut.promise, goOn: goOn.resolve, calls: () => calls };
}

/** Serves one agent, `main`, with `resume: true`, from a SQLite file and on a port that stay the same across restarts. */
export async function restartable(agent: AgentConfig) {
  const path = `${scratch()}/db`;
  /** While `holdsLease` is set, the last server seems to be alive, so its runs are not taken up. */
  const faults = { holdsLease: false, failsNextWrite: false };
  let port = 0;
  let stop = async () => {};

  async function start() {
    const real = sqliteStore(path);
    const store = {
      ...real,
      adopt: async () => (faults.holdsLease ? [] : real.adopt()),
      async write(...args: Parameters<typeof real.write>) {
        if (!faults.failsNextWrite) return real.write(...args);
        faults.failsNextWrite = false;
        throw new StoreError("away");
      },
    };
    const app = await createApp({ agents: { main: { resume: true, ...agent } }, store, log: { write() {} } });
    const server = Bun.serve({ hostname: "127.0.0.1", port, fetch: app.fetch });
    port = server.port;
    stop = async () => {
      await app.close();
      await server.stop();
    };
  }

  await start();
  onTestFinished(() => stop());
  const restart = () => stop().then(start);
  return { ...api(`http://127.0.0.1:${port}`), faults, start, stop: () => stop(), restart };
}
