// A real llama.cpp server on loopback, with a tiny model of random weights. A token is a byte.
//
//   const llama = await startLlama("qwen2.5-instruct");
//   openaiCompatible({ baseUrl: llama.baseUrl, model: "tiny" });

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const FILES = fileURLToPath(new URL("../../../shared/llama/", import.meta.url));
const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "llama-server"));
const binary = process.env.LLAMA_SERVER || onPath.find((path) => existsSync(path));
const missing = !binary
  ? "no llama-server in LLAMA_SERVER or on PATH"
  : !existsSync(FILES) && "../shared/llama is absent";

/** For `describe.skipIf`. */
export const skipLlama = Boolean(missing);
if (missing) console.warn(`Skipping the llama.cpp tests: ${missing}.`);

export const WINDOW = 4096;

/** Fields that make the model call a tool, if its input has only enums. */
export const CALL_A_TOOL = {
  tool_choice: "required",
  logit_bias: [
    [260, 60],
    [2, 70],
  ],
};

export interface Llama {
  /** Ends in `/v1`. */
  baseUrl: string;
  close(): Promise<void>;
}

async function freePort(): Promise<number> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Gemma's template demands that the user and the assistant take turns. */
export async function startLlama(template: "qwen2.5-instruct" | "gemma-it"): Promise<Llama> {
  const folder = mkdtempSync(join(tmpdir(), "hookline-llama-"));
  const weights = join(folder, "tiny.gguf");
  execFileSync(process.execPath, [join(FILES, "tiny-model.ts"), weights]);
  const port = await freePort();
  // So small a model reads a prompt soonest with plain attention, in full precision and in small batches.
  const quick = "-fa off -ctk f32 -ctv f32 -ub 64";
  const flags = `--host 127.0.0.1 --port ${port} -t 1 -c ${WINDOW} -np 1 --seed 1 --jinja ${quick}`.split(" ");
  const files = ["-m", weights, "--chat-template-file", join(FILES, `${template}.jinja`)];
  const child = spawn(binary!, [...flags, ...files], { stdio: ["ignore", "ignore", "pipe"] });
  let log = "";
  let running = true;
  child.stderr.on("data", (text) => (log = (log + text).slice(-4000)));
  const exited = once(child, "close")
    .catch((error) => (log += error))
    .then(() => (running = false));
  const close = async () => {
    child.kill("SIGKILL");
    await exited;
    rmSync(folder, { recursive: true, force: true });
  };

  const origin = `http://127.0.0.1:${port}`;
  while (!(await fetch(`${origin}/health`).catch(() => undefined))?.ok) {
    if (!running) throw await close().then(() => new Error(`llama-server did not start:\n${log}`));
    await sleep(50);
  }
  return { baseUrl: `${origin}/v1`, close };
}
