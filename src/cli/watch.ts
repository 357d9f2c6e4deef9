import { type ChildProcess, spawn } from "node:child_process";
import { sleep } from "../util/async.ts";
import { importedFiles, version } from "./imports.ts";
import { stopSignal } from "./lifetime.ts";

/** Paths are polled, because file events lose track of a file that an editor replaces, and miss some mounted folders. */
const POLL_MS = 150;

/** `serve --watch`: serves in a child process, and starts another whenever the module's files change. */
export async function watch(module: string, args: string[]): Promise<number> {
  let child: ChildProcess | undefined;
  let stopping = false;
  void stopSignal().then(() => {
    stopping = true;
    // At once, so that a child that also got the terminal's Ctrl-C takes this for its echo.
    child?.kill("SIGTERM");
  });
  process.on("exit", () => child?.kill("SIGKILL"));

  while (!stopping) {
    // Noted before the start, so that a save during it is not missed.
    const files = importedFiles(module);
    const versions = () => files.map(version).join();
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
  // A --drain of the user's comes later, and wins.
  return [...runtime, process.argv[1] ?? "", "serve", "--drain", "0", ...args.filter((arg) => arg !== "--watch")];
}
