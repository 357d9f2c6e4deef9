// Takes one client through the task, straight against the mock provider or through hookline.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { type Json, type Provider, startProvider } from "../../test/support/provider.ts";
import type { Client } from "./clients.ts";
import { type Gateway, startGateway } from "./gateway.ts";
import { playModel } from "./model.ts";
import { BEFORE, FILE, TURNS } from "./task.ts";

const TURN_MS = 120_000;

/** Clients put these paths in their prompts, so both runs use the same, emptied in between. */
export interface Folders {
  /** The clients' commands. */
  bin: string;
  home: string;
  /** Holds the client's project and the gateway's. */
  scratch: string;
}

export interface Run extends Pick<Provider, "requests" | "refusals" | "strays"> {
  replies: Json[];
  /** What the client printed in each turn. */
  answers: string[];
  /** Why the client did not get to the end. */
  failure?: string;
  file: string;
  /** What hookline printed. */
  log?: string;
}

function put(path: string, contents: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, contents);
}

async function converse(client: Client, origin: string, cwd: string, { bin, home }: Folders) {
  const { env: own, files = {} } = client.setUp(origin);
  for (const [path, contents] of Object.entries(files)) put(join(home, path), contents);
  const PATH = [bin, "/usr/local/bin", "/usr/bin", "/bin"].join(delimiter);
  const env = { PATH, HOME: home, PWD: cwd, LANG: "C.UTF-8", DO_NOT_TRACK: "1", NO_COLOR: "1", ...own };

  const answers: string[] = [];
  for (const prompt of TURNS) {
    const [command = "", ...args] = client.command(prompt, answers.length > 0);
    const child = spawn(join(bin, command), args, { cwd, env, stdio: ["ignore", "pipe", "pipe"], timeout: TURN_MS });
    const [stdout, stderr, [code, signal]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "close"),
    ]);
    if (code !== 0) return { answers, failure: `it ended with ${code ?? signal}: ${(stdout + stderr).slice(-600)}` };
    answers.push(stdout);
  }
  return { answers };
}

export async function drive(client: Client, folders: Folders, through?: { module?: string }): Promise<Run> {
  for (const folder of [folders.home, folders.scratch]) {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { mode: 0o700 });
  }
  const path = join(folders.scratch, "project", FILE);
  put(path, BEFORE);

  const replies: Json[] = [];
  const provider = await startProvider(playModel(client, path, replies));
  let gateway: Gateway | undefined;
  try {
    gateway = through && (await startGateway(join(folders.scratch, "gateway"), provider, through.module));
    const turns = await converse(client, (gateway ?? provider).origin, dirname(path), folders);
    const { requests, refusals, strays } = provider;
    const file = readFileSync(path, "utf8");
    return { ...turns, requests, refusals, strays, replies, file, log: await gateway?.stop() };
  } finally {
    await Promise.all([gateway?.stop(), provider.close()]);
  }
}
