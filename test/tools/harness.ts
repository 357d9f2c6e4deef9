import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, realpathSync } from "node:fs";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import type { AgentConfig, Config, Hook } from "hookline";
import { type ShellToolOptions, shellTool } from "hookline/shell";
import { expect, onTestFinished, vi } from "vitest";
import { scratch as folder, serveScript } from "../support/app.ts";

const PATIENCE_MS = 15_000;

/** By its real path, which is what a receipt shows. */
export const scratch = () => realpathSync(folder());

interface Setup extends Pick<AgentConfig, "tools">, Partial<Config> {
  /** The model makes these calls, one a step, and then says "done". */
  calls?: { name: string; input?: unknown }[];
}

export async function agent({ tools, calls = [], ...config }: Setup) {
  const script = (_: unknown, step: number) => (calls[step] ? { calls: [calls[step]] } : "done");
  const server = await serveScript(script, { tools }, { log: { messages: true }, ...config });
  const run = async (body?: object) => (await server.run(body)).body;
  return {
    ...server,
    run,
    results: async () => (await run()).items.filter((item) => item.type === "tool_result"),
    toldModel: () => JSON.stringify(server.model.requests),
    logged: () => JSON.stringify(server.logs),
  };
}

/** An agent that calls `shell` with each input, where a string is the command. */
export async function shellAgent(inputs: unknown[], hooks: Hook[] = [], options: Partial<ShellToolOptions> = {}) {
  const cwd = options.cwd ?? scratch();
  const calls = inputs.map((input) => ({
    name: "shell",
    input: typeof input === "string" ? { command: input } : input,
  }));
  return { ...(await agent({ tools: { shell: shellTool({ ...options, cwd }) }, calls, hooks })), cwd };
}

/** A command that prints this value as JSON. */
export const prints = (value: object) => `echo '${JSON.stringify(value)}'`;

export function jsonLines(file: string) {
  return readFileSync(file, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/** Waits for a command to write a process id to the file `pid`. */
export function pidIn(directory: string) {
  return vi.waitFor(() => {
    const text = readFileSync(join(directory, "pid"), "utf8");
    expect(text).toMatch(/^\d+\n$/);
    return Number(text);
  }, PATIENCE_MS);
}

/** A zombie counts as gone, since a container may have nothing that reaps orphans. */
export function expectGone(pid: number) {
  const state = () => spawnSync("ps", ["-o", "stat=", "-p", `${pid}`], { encoding: "utf8" }).stdout.trim();
  return vi.waitFor(() => expect(state()).toMatch(/^Z|^$/), PATIENCE_MS);
}

/** A loopback service that keeps the JSON that it is sent. */
export async function service(answer: (response: ServerResponse) => void) {
  const requests: { headers: IncomingHttpHeaders; body: unknown }[] = [];
  const server = createServer(async (request, response) => {
    requests.push({ headers: request.headers, body: await json(request) });
    answer(response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, requests };
}
