// Starts what is measured, each in a fresh process on a loopback port, and stops it again.
import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { conversation, type Message } from "./history.ts";
import { type LoadOptions, load } from "./load.ts";

const ROOT = join(import.meta.dirname, "..");
const PEERS = join(import.meta.dirname, "peers");
const QUIET = { NODE_ENV: "production", DO_NOT_TRACK: "1", DENO_NO_UPDATE_CHECK: "1", MASTRA_TELEMETRY_DISABLED: "1" };

export const scratch = mkdtempSync(join(tmpdir(), "hookline-bench-"));

const children = new Set<ChildProcess>();
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(scratch, { recursive: true, force: true });
});

/** Postgres is no child of this process, and takes a moment to stop. */
const databases = new Set<() => Promise<void>>();
async function giveUp(cause: unknown): Promise<never> {
  console.error(cause);
  await Promise.allSettled(Array.from(databases, (stop) => stop()));
  process.exit(1);
}
for (const event of ["SIGINT", "SIGTERM", "uncaughtException"]) process.on(event, giveUp);

function freePort(): number {
  const listener = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
  listener.stop(true);
  return listener.port;
}

async function launch([command, ...args]: string[], port: number, env: Record<string, string>, cwd = ROOT) {
  const began = performance.now();
  const child = spawn(command!, args, {
    cwd,
    env: { PATH: process.env.PATH, HOME: scratch, PORT: String(port), ...QUIET, ...env },
    stdio: ["ignore", "ignore", "inherit"],
  });
  children.add(child);
  const exited = new Promise((resolve) => child.on("exit", resolve)).then(() => children.delete(child));
  const origin = `http://127.0.0.1:${port}`;
  const answers = () =>
    fetch(`${origin}/healthz`).then(
      (response) => response.text(),
      () => "",
    );
  while (!(await answers())) {
    if (!children.has(child) || performance.now() - began > 30_000) throw new Error(`${args.join(" ")} did not start`);
    await sleep(4);
  }
  return { origin, began, pid: child.pid!, stop: () => child.kill("SIGKILL") && exited };
}

const upstreamPort = freePort();
await launch([process.execPath, "bench/upstream.ts", String(upstreamPort)], upstreamPort, {});

interface Route {
  path: string;
  headers?: Record<string, string>;
  body(workload: string, messages?: Message[]): object;
}

const chat: Route = {
  path: "/v1/chat/completions",
  body: (model, messages = [{ role: "user", content: "hi" }]) => ({ model, messages, stream: true }),
};

/** A file taints a thread for `confine()`. */
const FILE = { mediaType: "text/plain", data: btoa("A note.") };

const ROUTES: Record<string, Route> = {
  hookline: { path: "/v1/runs/stream", body: (agent, messages) => ({ agent, input: messages ?? "hi" }) },
  file: {
    path: "/v1/runs/stream",
    body: (agent) => ({ agent, input: [{ role: "user", content: "hi", files: [FILE] }] }),
  },
  peer: { path: "/stream", body: (model, messages) => ({ model, messages }) },
  chat,
  portkey: {
    ...chat,
    headers: { "x-portkey-provider": "openai", "x-portkey-custom-host": `http://127.0.0.1:${upstreamPort}/v1` },
  },
};

let conversations = 0;
const messagesFor = (workload: string) =>
  workload.startsWith("turn") ? conversation(conversations++, 100_000) : undefined;

const VARIANTS = ["deno", "postgres", "redact", "mask", "confine", "file", "chat"];

export type Server = Awaited<ReturnType<typeof startServer>>;

/**
 * `name` is a file in peers/, or `hookline` with any of `+deno`, `+postgres`, `+redact`, `+mask`, `+confine`, `+file`, which
 * attaches one, and `+chat`, which asks through /v1/chat/completions. After that, `@FOLDER` names another checkout, to
 * compare two versions.
 */
export async function startServer(name: string, settings: Record<string, string> = {}) {
  const [kind, checkout = ROOT] = name.split("@");
  const [program, ...variants] = kind!.split("+");
  const unknown = variants.find((variant) => !VARIANTS.includes(variant));
  if (unknown !== undefined) throw new Error(`no variant "${unknown}"; the variants are ${VARIANTS.join(", ")}`);
  const own = program === "hookline";
  const folder = mkdtempSync(join(scratch, "server-"));
  const env: Record<string, string> = { UPSTREAM_PORT: String(upstreamPort), DB: join(folder, "db"), ...settings };
  if (variants.includes("redact")) env.REDACT = "1";
  if (variants.includes("mask")) env.MASK = "1";
  if (variants.includes("confine")) env.CONFINE = "1";
  const postgres = variants.includes("postgres") ? await temporaryPostgres() : undefined;
  if (postgres) Object.assign(env, { DB: postgres.url, HOOKLINE_SECRET: crypto.randomUUID() });
  // Bun would otherwise queue the peers' requests after 256. hookline needs no such setting.
  if (!own) env.BUN_CONFIG_MAX_HTTP_REQUESTS = "8192";

  const runtime = variants.includes("deno") ? [join(ROOT, "node_modules/deno/deno"), "run", "-A"] : [process.execPath];
  const entry = own
    ? ["src/cli.ts", "serve", "--config", "bench/hookline.config.ts", "--db", env.DB!]
    : [peer(program!)];
  const { origin, began, pid, stop } = await launch([...runtime, ...entry], freePort(), env, resolve(checkout));
  const { path, headers, body } = ROUTES[variants.find((variant) => variant in ROUTES) ?? program!] ?? ROUTES.peer!;
  return {
    origin,
    began,
    pid,
    /** Streams one of upstream.ts's workloads through the server, and fails unless every delta arrives. */
    async drive(workload: string, concurrency: number, more: Partial<LoadOptions> & { request?: object } = {}) {
      const report = await load({
        url: origin + path,
        headers,
        body: () => JSON.stringify({ ...body(workload, messagesFor(workload)), ...more.request }),
        deltas: Number(workload.split("-")[1]),
        ...{ pid, concurrency, runs: concurrency, ...more },
      });
      if (report.failed > 0) throw new Error(`${name}: ${report.failed} runs failed: ${report.firstError}`);
      return report;
    },
    async [Symbol.asyncDispose]() {
      await stop();
      await postgres?.stop();
      rmSync(folder, { recursive: true });
    },
  };
}

function peer(name: string): string {
  if (!existsSync(join(PEERS, "node_modules"))) {
    spawnSync(process.execPath, ["install", "--no-save"], { cwd: PEERS, stdio: ["ignore", 2, 2] });
  }
  return join(PEERS, `${name}.ts`);
}

async function temporaryPostgres() {
  const { startPostgres } = await import("../test/support/postgres.ts");
  const server = await startPostgres();
  databases.add(server.close);
  return { url: await server.freshDatabase(), stop: () => databases.delete(server.close) && server.close() };
}
