// The same black-box tests against the real CLI on each runtime. Some wait out Bun's idle cut, so all run side by side.

import { Agent, request as httpRequest, type IncomingMessage } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, type TestContext, test, vi } from "vitest";
import { type CliOptions, RUNTIMES, startCli } from "../support/cli.ts";
import { parseFrames } from "../support/frames.ts";
import { hasProc, rssMb } from "../support/memory.ts";
import { type Script, startUpstream } from "../support/upstream.ts";

vi.setConfig({ maxConcurrency: 8, testTimeout: 120_000 });

/** Bun closes a silent connection after 10 to 12 s. */
const PAST_IDLE_CUT_MS = 13_000;

const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 60_000, interval: 25 });

const CONFIG = `
import { openaiCompatible, tool } from "hookline";
import * as z from "zod";
const stray = tool({
  description: "",
  input: z.object({}),
  run() {
    const named = { ["private-" + "function"]: () => new Named("private-" + "rejection") };
    class Named extends RangeError {}
    Object.defineProperty(Named, "name", { value: "private-" + "class" });
    Promise.reject(Object.values(named)[0]());
    setTimeout(() => { throw new TypeError("private-" + "exception"); });
    return "ok";
  },
});
export default {
  agents: { main: { model: openaiCompatible({ baseUrl: process.env.UPSTREAM, model: "mock" }), tools: { stray } } },
  hooks: [{
    name: "shout",
    onEvent(event) {
      if (event.type !== "text.delta") return;
      if (event.text === "boom") throw new Error("private-" + "hook");
      return { ...event, text: event.text.toUpperCase() };
    },
  }],
  log: { messages: process.env.MESSAGES === "1" },
};`;

async function start({ onTestFinished }: TestContext, script: Script, options: Parameters<typeof startCli>[0]) {
  const upstream = await startUpstream(script);
  onTestFinished(upstream.close);
  const env = { UPSTREAM: upstream.baseUrl, ...options?.env };
  return { upstream, server: await startCli({ config: CONFIG, ...options, env, onTestFinished }) };
}

/** Through `http`, whose response reads nothing until asked to, and which has no limit on open requests. */
function openRaw(url: string, agent?: Agent) {
  return new Promise<IncomingMessage>((resolve, reject) => {
    httpRequest(`${url}/v1/runs/stream`, { method: "POST", agent }, resolve).on("error", reject).end('{"input":"hi"}');
  });
}

const on = (name: string, body: (context: TestContext, runtime: CliOptions["runtime"]) => Promise<void>) => {
  for (const runtime of RUNTIMES) test(`${runtime}: ${name}`, (context) => body(context, runtime));
};

describe.concurrent("hookline serve", () => {
  on("outlasts a silent model in both modes, pinging the stream", async (context, runtime) => {
    const pinged = Promise.withResolvers<void>();
    const script = [["a", { stall: PAST_IDLE_CUT_MS }, { stall: pinged.promise }, "b"]];
    const { server } = await start(context, script, { runtime });
    const [open, answer] = [await server.open(), server.run()];
    const rest = open.rest();
    await eventually(() => expect(open.soFar().raw).toContain("\n\n: ping\n\n"));
    pinged.resolve();
    const [stream, blocking] = await Promise.all([rest, answer]);
    expect(stream.text).toBe("AB");
    expect(stream.terminal).toMatchObject({ type: "done", status: "completed" });
    expect(blocking.body).toMatchObject({ status: "completed", output: "ab" });
    expect(server.stderr()).toBe("");
  });

  on("stops the model while a client is not reading, and goes on when it reads", async (context, runtime) => {
    const { server, upstream } = await start(context, [[{ endless: "x".repeat(1000) }]], { runtime });
    const response = await openRaw(server.url);
    // A busy server may be slow to begin, and must not be taken for one that has stopped.
    await eventually(() => expect(upstream.stats.sent).toBeGreaterThan(0));
    await sleep(PAST_IDLE_CUT_MS - 2000);
    let held = 0;
    await eventually(async () => {
      held = upstream.stats.sent;
      const memory = hasProc ? rssMb(server.pid) : 0;
      await sleep(2000);
      expect(upstream.stats.sent).toBe(held);
      if (hasProc) expect(rssMb(server.pid)).toBeLessThan(memory + 16);
    });
    // The socket buffers on the way hold some megabytes. The run's own limit, 32 MiB a step, would have ended it.
    expect(held).toBeLessThan(30_000);
    expect(upstream.stats).toMatchObject({ active: 1, aborted: 0 });

    response.on("error", () => {}).resume();
    await eventually(() => expect(upstream.stats.sent).toBeGreaterThan(held));
    response.destroy();
  });

  test("bun: 1,000 streams all progress at once", async (context) => {
    const everyoneHasBegun = Promise.withResolvers<void>();
    const { server, upstream } = await start(context, [["first", { stall: everyoneHasBegun.promise }, "last"]], {});
    const agent = new Agent({ maxSockets: Number.POSITIVE_INFINITY });
    const bodies: string[] = [];
    const ended: Promise<unknown>[] = [];
    for (let wave = 0; wave < 10; wave++) {
      for (const response of await Promise.all(Array.from({ length: 100 }, () => openRaw(server.url, agent)))) {
        const i = bodies.push("") - 1;
        response.on("data", (chunk) => (bodies[i] += chunk));
        ended.push(new Promise((resolve) => response.on("close", resolve)));
      }
    }
    await eventually(() => expect(bodies.filter((body) => body.includes("FIRST")).length).toBe(1000));
    expect(upstream.stats.active).toBe(1000);
    everyoneHasBegun.resolve();
    await Promise.all(ended);
    expect(bodies.filter((body) => parseFrames(body).at(-1)!.frame.status === "completed").length).toBe(1000);
  });

  on("cancels the run of a client that leaves, in both modes", async (context, runtime) => {
    const { server, upstream } = await start(context, [["a", { stall: Number.POSITIVE_INFINITY }]], { runtime });
    const stream = await server.open();
    await stream.until("text.delta");
    const client = new AbortController();
    const blocking = server.request("POST", "/v1/runs", { input: "hi" }, {}, client.signal).catch(() => {});
    await eventually(() => expect(upstream.stats.active).toBe(2));
    stream.leave();
    client.abort();
    await blocking;

    await eventually(async () => {
      expect(upstream.stats.aborted).toBe(2);
      const { data } = await server.get("/v1/runs?status=cancelled");
      expect(data.map(({ mode }: { mode: string }) => mode).sort()).toEqual(["blocking", "stream"]);
    });
    expect(server.stderr()).toBe("");
  });

  on("ends with one error frame when a hook throws", async (context, runtime) => {
    const script = [["ok", "boom", "after", { stall: Number.POSITIVE_INFINITY }]];
    const { server, upstream } = await start(context, script, { runtime });
    const stream = await server.stream();
    expect(stream.text).toBe("OK");
    expect(stream.of("error")).toEqual([stream.terminal]);
    expect(stream.terminal).toMatchObject({
      code: "run_event_hook_error",
      label: "run event hook error",
      hook: "shout",
    });
    expect(await server.get(`/v1/runs/${stream.runId}`)).toMatchObject({ status: "failed", output: "OK" });
    await eventually(() => expect(upstream.stats.aborted).toBe(1));
    await server.printed(/run failed/);
    expect(stream.raw + server.output()).not.toContain("private-hook");
  });

  on("survives what a tool leaves behind, and logs no message of it", async (context, runtime) => {
    const { server } = await start(context, [[{ call: "stray" }], ["fine"]], { runtime, env: { MESSAGES: "1" } });
    await server.stream();
    await Promise.all([server.printed(/unhandled rejection.*\n/), server.printed(/uncaught exception.*\n/)]);
    const errors = server.logs().flatMap(({ error }) => error ?? []);
    expect(errors.map((error) => error.class).sort()).toEqual(["RangeError", "TypeError"]);
    for (const { stack } of errors) expect(stack.join()).toContain("hookline.config.ts");
    expect(server.output()).not.toContain("private-");
    expect((await server.stream()).text).toBe("FINE");
  });

  on("answers a body past the platform's own limit with its 413", async (context, runtime) => {
    const { server } = await start(context, [["a"]], { runtime });
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const headers = { "content-length": 2 ** 30 };
      httpRequest(`${server.url}/v1/runs`, { method: "POST", headers }, resolve).on("error", reject).write("{");
    });
    expect(response.statusCode).toBe(413);
    expect(String(await new Promise((resolve) => response.once("data", resolve)))).toContain('"too_large"');
    response.destroy();
  });

  on("lets a run finish after SIGTERM, and takes no new one", async (context, runtime) => {
    const gate = Promise.withResolvers<void>();
    const { server } = await start(context, [["a", { stall: gate.promise }, "b"]], {
      runtime,
      args: ["--drain", "100"],
    });
    const stream = await server.open();
    await stream.until("text.delta");
    void server.kill("SIGTERM");
    await server.printed(/shutting down/);
    expect(await server.run()).toMatchObject({ status: 503, body: { error: { code: "overloaded" } } });
    gate.resolve();
    expect(await stream.rest()).toMatchObject({ text: "AB", terminal: { type: "done", status: "completed" } });
    expect(await server.exited).toBe(0);
    expect(server.logs().length).toBe(server.output().trimEnd().split("\n").length);
  });

  on("interrupts the runs that outlast the drain, and tells their clients", async (context, runtime) => {
    const script = [["a", { stall: Number.POSITIVE_INFINITY }]];
    const { server, upstream } = await start(context, script, { runtime, args: ["--drain", "0.1"] });
    const [stream, blocking] = [await server.open(), server.run()];
    await eventually(() => expect(upstream.stats.active).toBe(2));
    expect(await server.kill("SIGINT")).toBe(0);
    expect((await stream.rest()).terminal).toMatchObject({ type: "error", code: "interrupted" });
    expect((await blocking).body.error.code).toBe("interrupted");
  });

  on("exits at once on a second signal, and the next start ends the run", async (context, runtime) => {
    const script = [["a", { stall: Number.POSITIVE_INFINITY }]];
    const { server } = await start(context, script, { runtime, args: ["--drain", "1000"] });
    const stream = await server.open();
    await stream.until("text.delta");
    void server.kill("SIGTERM");
    await server.printed(/shutting down/);
    // One that comes straight after the first is taken for its echo.
    const again = setInterval(() => server.kill("SIGTERM"), 50);
    expect(await server.exited.finally(() => clearInterval(again))).toBe(143);

    const { server: next } = await start(context, script, { runtime, cwd: server.cwd });
    expect(await next.get(`/v1/runs/${stream.runId}`)).toMatchObject({ error: { code: "interrupted" } });
  });
});
