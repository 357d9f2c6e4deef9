import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

/** None of the variables that would give the starter a real model, or the server another port or database. */
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(HOOKLINE_|OPENAI_|ANTHROPIC_|PORT$)/.test(name)),
);
Object.assign(env, { NO_COLOR: "1", DENO_NO_UPDATE_CHECK: "1" });

const PATIENCE_MS = 180_000;

/** Runs a command to its end and gives its output, or throws with that output. */
export function run(cwd, [command, ...args]) {
  try {
    return execFileSync(command, args, { cwd, env, encoding: "utf8", stdio: "pipe", timeout: PATIENCE_MS });
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout ?? ""}`);
  }
}

export async function step(name, work) {
  const started = Date.now();
  await work();
  console.log(`ok  ${name} (${((Date.now() - started) / 1000).toFixed(1)} s)`);
}

/** Starts a server that prints JSON lines, one with its `url` or `port`, lets `work` use it, and sends it SIGTERM. */
export async function withServer(cwd, [command, ...args], work) {
  const child = spawn(command, args, { cwd, env, stdio: ["ignore", "pipe", "pipe"], timeout: PATIENCE_MS });
  let stderr = "";
  child.stderr.on("data", (chunk) => {
    stderr += chunk;
  });
  const closed = once(child, "close");
  try {
    let url;
    for await (const line of createInterface(child.stdout)) {
      const said = JSON.parse(line);
      url = said.url ?? (said.port && `http://127.0.0.1:${said.port}`);
      if (url) break;
    }
    assert.ok(url, `${command} exited before it listened:\n${stderr}`);
    child.stdout.resume();
    await work(url);
  } finally {
    child.kill("SIGTERM");
  }
  const [code] = await closed;
  return { code, stderr };
}

export const curl = (...args) => run(".", ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", ...args]);

const framesOf = (sse) => [...sse.matchAll(/^data: (.*)$/gm)].map(([, json]) => JSON.parse(json));
const deltasOf = (sse) => framesOf(sse).flatMap(({ type, text }) => (type === "text.delta" ? text : []));
export const textOf = (sse) => deltasOf(sse).join("");

/** The demo model repeats its input in pieces, so a key in the input shows whether the hooks ran. */
export function expectHookedStream(url) {
  const key = `ghp_${"a1B2".repeat(9)}`;
  const body = curl("-N", `${url}/v1/runs/stream`, "-d", JSON.stringify({ input: `my key is ${key}` }));
  const deltas = deltasOf(body);
  assert.ok(deltas.length > 5, body);
  assert.match(deltas.join(""), /my key is \[REDACTED\]/);
  assert.doesNotMatch(body + deltas.join(""), /a1B2a1B2/);
  assert.equal(framesOf(body).at(-1).status, "completed");
}

export function expectConsole(url) {
  assert.match(curl(`${url}/console`), /<script type="module"/);
  assert.ok(curl(`${url}/console/console.js`).length > 1000);
  assert.match(curl(`${url}/openapi.yaml`), /^openapi: /m);
}
