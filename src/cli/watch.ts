import { type ChildProcess, spawn } from "node:child_process";
import { readFileSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { sleep } from "../util/async.ts";
import { stopSignal } from "./lifetime.ts";

/** Paths are polled, because file events lose track of a file that an editor replaces, and miss some mounted folders. */
const POLL_MS = 150;

/** `serve --watch`: serves in a child process, and starts another whenever the module's files change. */
export async function watch(module: string, args: string[]): Promise<number> {
  let child: ChildProcess | undefined;
  let stopping = false;
  void stopSignal().then(() => {
    stopping = true;
    // The signal is sent at once, so that a child that also got the terminal's Ctrl-C counts the two as one.
    child?.kill("SIGTERM");
  });
  process.on("exit", () => child?.kill("SIGKILL"));

  while (!stopping) {
    // The versions are read before the server starts, so that a save while it is starting is not missed.
    const files = importedFiles(module);
    const versions = () => files.map(fileVersion).join();
    const before = versions();
    let ending = false;
    const server = spawn(process.execPath, serveArguments(args), { stdio: "inherit" });
    child = server;
    const exited = new Promise((resolve) => server.once("exit", resolve).once("error", resolve)).then(() => {
      if (!ending && !stopping) console.error("hookline: waiting for a change");
    });

    while (!stopping && versions() === before) await sleep(POLL_MS);
    ending = true;
    if (!stopping) {
      console.error("hookline: restarting");
      server.kill("SIGTERM");
      // Lets a save of several files finish.
      await sleep(POLL_MS);
    }
    await exited;
  }
  return 0;
}

function serveArguments(args: string[]): string[] {
  const runtime = process.versions.deno ? ["run", "-A"] : process.execArgv;
  // If the user gave --drain, it comes later in the list and overrides this one.
  return [...runtime, process.argv[1] ?? "", "serve", "--drain", "0", ...args.filter((arg) => arg !== "--watch")];
}

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*["'`](\.\.?(?:\/[^"'`\n]*)?)["'`]/g;

/** Bun lets an import leave out these endings. */
const EXTENSIONS = ["", ".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".json", "/index.ts", "/index.js"];

/**
 * A module and every file that it imports by a relative path. Imports are found in the text, since the module may not
 * parse. Files that do not exist yet are included, since writing one may fix the module.
 */
function importedFiles(entry: string): string[] {
  const files = new Set([resolve(entry)]);
  for (const file of files) {
    for (const [, specifier = ""] of readOrEmpty(file).matchAll(RELATIVE_IMPORT)) {
      const path = resolve(dirname(file), specifier);
      const candidates = [...EXTENSIONS.map((ending) => path + ending), path.replace(/\.(m?)js(x?)$/, ".$1ts$2")];
      const found = candidates.find((candidate) => fileVersion(candidate) !== "");
      for (const candidate of found ? [found] : candidates) files.add(candidate);
    }
  }
  return [...files];
}

/** A string that changes when the file is written, replaced or removed. It is empty if there is no such file. */
function fileVersion(path: string): string {
  try {
    const stats = statSync(path);
    return stats.isFile() ? `${stats.ino} ${stats.size} ${stats.mtimeMs}` : "";
  } catch {
    return "";
  }
}

function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}
