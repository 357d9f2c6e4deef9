import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type AgentConfig, type Config, createApp, type LogEntry } from "hookline";
import { type Script, scriptedModel } from "hookline/testing";
import { afterAll, onTestFinished } from "vitest";
import { api } from "./api.ts";
import { cleanUps } from "./clean-ups.ts";

/** Serves a configuration on a loopback port until the test ends. What it logs is kept in `logs`. */
export async function serve(config: Config) {
  const logs: LogEntry[] = [];
  const app = await createApp({ ...config, log: { write: (entry) => logs.push(entry), ...config.log } });
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: app.fetch });
  const close = async () => {
    await app.close();
    await server.stop(true);
  };
  onTestFinished(close);
  return { ...api(`http://127.0.0.1:${server.port}`), app, logs, close };
}

/** Serves one agent, `main`, whose model follows a script. */
export async function serveScript(script: Script, agent: Partial<AgentConfig> = {}, config: Partial<Config> = {}) {
  const model = scriptedModel(script);
  return { ...(await serve({ ...config, agents: { main: { model, ...agent }, ...config.agents } })), model };
}

/** A folder that is removed when the test ends. */
export function scratch() {
  const path = mkdtempSync(join(tmpdir(), "hookline-"));
  onTestFinished(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

/** Call it in a `describe` or at the top of a file. Gives an `onTestFinished` whose clean-ups wait for the end of that. */
export function suiteCleanUps() {
  const { defer, cleanUp } = cleanUps();
  afterAll(cleanUp);
  return defer;
}

/** Every byte of every file in a folder, such as a database and its write-ahead log. */
export function bytesIn(folder: string) {
  return readdirSync(folder)
    .map((name) => readFileSync(join(folder, name), "latin1"))
    .join("\n");
}
