// `hookline serve`, from this source, in front of the mock provider.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { Provider } from "../../test/support/provider.ts";
import { API_KEY } from "./clients.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const CLI = join(ROOT, "src/cli.ts");

export interface Gateway {
  origin: string;
  /** Stops it, and gives all that it printed. */
  stop(): Promise<string>;
}

/** Serves `module`, or else the one that `init --gateway` writes, from the new folder `cwd`. */
export async function startGateway(cwd: string, provider: Provider, module?: string): Promise<Gateway> {
  mkdirSync(join(cwd, "node_modules"), { recursive: true });
  symlinkSync(ROOT, join(cwd, "node_modules/hookline"));
  const env = {
    ANTHROPIC_BASE_URL: provider.origin,
    ANTHROPIC_API_KEY: API_KEY,
    OPENAI_BASE_URL: provider.baseUrl,
    OPENAI_API_KEY: API_KEY,
  };
  if (module) copyFileSync(module, join(cwd, "hookline.config.ts"));
  else execFileSync(process.execPath, [CLI, "init", "--gateway"], { cwd, env });

  const server = spawn(process.execPath, [CLI, "serve", "--port", "0"], { cwd, env });
  const closed = once(server, "close");
  let log = "";
  const origin = await new Promise<string>((resolve, reject) => {
    for (const input of [server.stdout, server.stderr]) {
      createInterface({ input }).on("line", (line) => {
        log += `${line}\n`;
        if (line.includes('"msg":"listening"')) resolve(JSON.parse(line).url);
      });
    }
    closed.then(() => reject(new Error(`hookline did not start:\n${log}`)), reject);
  });
  return {
    origin,
    async stop() {
      server.kill();
      await closed;
      return log;
    },
  };
}
