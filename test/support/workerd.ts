// A Worker on Cloudflare's own runtime, in a process of its own. `WORKERD` names another build's binary.
//
//   const worker = await startWorker({ source: `export default { fetch: () => new Response("hi") };` });
//   await worker.request("GET", "/");

import { execFileSync, spawn } from "node:child_process";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { onTestFinished } from "vitest";
import { api } from "./api.ts";
import { project, ROOT } from "./cli.ts";

/** The binary itself: the one in .bin may be a wrapper, which a kill would not get past. */
const BINARY: string = process.env.WORKERD ?? createRequire(import.meta.url)("workerd").default;

export interface WorkerOptions {
  /** The Worker's module, in TypeScript. It may import hookline, hono, zod and `cloudflare:` modules. */
  source: string;
  /** Text bindings. */
  env?: Record<string, string>;
  /** Durable Objects with SQLite storage on disk: the name of each exported class, by the name of its binding. */
  objects?: Record<string, string>;
  /** The default is the newest that the binary knows. */
  compatibilityDate?: string;
  compatibilityFlags?: string[];
  /** A concurrent test must pass the `onTestFinished` of its context. */
  onTestFinished?: (cleanUp: () => Promise<void> | void) => void;
}

export interface Worker extends ReturnType<typeof api> {
  /** The folder that has the Durable Objects' files. */
  disk: string;
  /** All that this process has printed. */
  output(): string;
  /** Sends SIGKILL, and waits for the exit. */
  kill(): Promise<void>;
  /** Kills it if it is running, and starts another on the same disk and port. */
  restart(changes?: Partial<WorkerOptions>): Promise<Worker>;
}

/** Bundles the module, starts workerd on a free loopback port, and waits until it listens. It is killed when the test ends. */
export function startWorker(options: WorkerOptions): Promise<Worker> {
  const folder = project(options.onTestFinished);
  mkdirSync(join(folder, "disk"));
  symlinkSync(join(ROOT, "node_modules/hono"), join(folder, "node_modules/hono"));
  return start(folder, 0, options);
}

async function start(folder: string, port: number, options: WorkerOptions): Promise<Worker> {
  writeFileSync(join(folder, "worker.js"), await bundle(folder, options.source));
  writeFileSync(join(folder, "config.capnp"), configOf(port, options));
  const child = spawn(BINARY, ["serve", "config.capnp", "--control-fd=3", "--verbose"], {
    cwd: folder,
    stdio: ["ignore", "pipe", "pipe", "pipe"],
  });
  let output = "";
  for (const stream of [child.stdout!, child.stderr!])
    stream.setEncoding("utf8").on("data", (text) => (output += text));
  const exited = new Promise<void>((resolve, reject) => child.on("error", reject).on("close", () => resolve()));
  const kill = () => {
    child.kill("SIGKILL");
    return exited;
  };
  (options.onTestFinished ?? onTestFinished)(kill);

  const listening = await new Promise<number>((resolve, reject) => {
    createInterface(child.stdio[3] as Readable).on("line", (line) => {
      const message = JSON.parse(line);
      if (message.event === "listen") resolve(message.port);
    });
    exited.then(() => reject(new Error(`workerd exited before it listened:\n${output}`)), reject);
  });
  return {
    ...api(`http://127.0.0.1:${listening}`),
    disk: join(folder, "disk"),
    output: () => output,
    kill,
    restart: (changes) => kill().then(() => start(folder, listening, { ...options, ...changes })),
  };
}

const bundles = new Map<string, Promise<string>>();

/** A `node:` import is left as it is, so that workerd refuses it and no polyfill hides it. */
function bundle(folder: string, source: string): Promise<string> {
  const known = bundles.get(source);
  if (known) return known;
  const entry = join(folder, "worker.ts");
  writeFileSync(entry, source);
  const sources: Bun.BunPlugin = {
    name: "hookline's source",
    setup: (build) =>
      void build.onResolve({ filter: /^hookline(\/|$)/ }, ({ path }) => ({
        path: join(ROOT, "src", `${path.split("/")[1] ?? "index"}.ts`),
      })),
  };
  const built = Bun.build({
    entrypoints: [entry],
    target: "browser",
    conditions: ["workerd"],
    external: ["node:*", "cloudflare:*"],
    plugins: [sources],
  }).then(({ outputs }) => outputs[0]!.text());
  bundles.set(source, built);
  return built;
}

let newestDate: string | undefined;

/** The Worker can connect to loopback addresses, and to nothing else. */
function configOf(port: number, { env = {}, objects = {}, ...options }: WorkerOptions): string {
  newestDate ??= /\d{4}-\d\d-\d\d/.exec(execFileSync(BINARY, ["--version"], { encoding: "utf8" }))![0];
  const { compatibilityDate = newestDate, compatibilityFlags = [] } = options;
  const text = JSON.stringify;
  const bindings = [
    ...Object.entries(env).map(([name, value]) => `(name = ${text(name)}, text = ${text(value)})`),
    ...Object.entries(objects).map(([name, type]) => `(name = ${text(name)}, durableObjectNamespace = ${text(type)})`),
  ];
  const namespaces = Object.values(objects).map(
    (type) => `(className = ${text(type)}, uniqueKey = ${text(type)}, enableSql = true)`,
  );
  return `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [
    (name = "main", worker = (
      modules = [(name = "worker.js", esModule = embed "worker.js")],
      compatibilityDate = ${text(compatibilityDate)},
      compatibilityFlags = ${text(compatibilityFlags)},
      bindings = [${bindings.join(", ")}],
      durableObjectNamespaces = [${namespaces.join(", ")}],
      durableObjectStorage = (localDisk = "disk"),
    )),
    (name = "disk", disk = (path = "disk", writable = true)),
    (name = "internet", network = (allow = ["127.0.0.0/8", "::1/128"])),
  ],
  sockets = [(name = "http", address = "127.0.0.1:${port}", http = (), service = "main")],
);`;
}
