import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { project, RUNTIMES, runCli, startCli } from "../support/cli.ts";
import { openStream } from "../support/frames.ts";
import { skipPostgres, startPostgres } from "../support/postgres.ts";
import { PATIENT } from "../support/tools.ts";

/**
 * `talk` streams for as long as it is let, and `cut` is resumable. `pay` calls a tool that needs approval. That tool and
 * `afterRun` each leave a line in a file.
 */
const config = (store = "") => `
import { appendFileSync, existsSync } from "node:fs";
import { tool } from "hookline";
import { postgresStore } from "hookline/postgres";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";

const note = (line) => appendFileSync("notes", line + "\\n");
const talk = {
  name: "talk",
  async *stream({ messages }) {
    for (let i = 0; messages.length === 1; i++) {
      yield [{ type: "text", text: i + " " }];
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
    yield [{ type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } }];
  },
};
/** Its first call in a folder never ends. */
const cut = {
  name: "cut",
  async *stream() {
    const isFirst = !existsSync("asked");
    appendFileSync("asked", ".");
    yield [{ type: "text", text: isFirst ? "Wrong" : "Right." }];
    if (isFirst) await new Promise((resolve) => setTimeout(resolve, 60_000));
    yield [{ type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } }];
  },
};
const script = ({ messages }) => (messages.length === 1 ? { calls: [{ name: "pay", input: { sum: 5 } }] } : "Paid.");
const pay = tool({ description: "", input: z.object({ sum: z.number() }), run: ({ sum }) => note("paid " + sum) });
export default {
  agents: { talk: { model: talk }, cut: { model: cut, resume: true }, pay: { model: scriptedModel(script), tools: { pay } } },
  hooks: [{ name: "h", beforeTool: () => ({ ask: "Pay?" }), afterRun: ({ status }) => note(status) }],
  ${store}
};`;

const notes = (cwd: string) => (existsSync(join(cwd, "notes")) ? readFileSync(join(cwd, "notes"), "utf8") : "");

async function startTalking(server, agent = "talk") {
  const stream = await server.open({ agent, threadId: agent === "talk" ? "t" : agent, onDisconnect: "continue" });
  await stream.until("text.delta");
  return stream;
}

/** All that the client saw is in the store, the items match the frames, and the thread is free. */
async function expectInterrupted(server, seen) {
  const replay = await server.events(seen.runId);
  expect(replay.frames.slice(0, seen.frames.length)).toEqual(seen.frames);
  expect(replay.terminal).toMatchObject({ type: "error", code: "interrupted", label: "run interrupted" });
  expect(await server.get(`/v1/runs/${seen.runId}`)).toMatchObject({
    status: "failed",
    error: { code: "interrupted" },
    output: replay.text,
    items: [{ text: "hi" }, { role: "assistant", text: replay.text }],
  });
  expect((await server.run({ agent: "talk", threadId: "t" })).body.status).toBe("completed");
}

/** The frames go on from the last that the client saw, and only the second reply counts. */
async function expectResumed(server, seen) {
  const rest = await server.events(seen.runId, seen.ids.at(-1));
  expect([rest.ids[0], rest.frames[0]]).toEqual([
    seen.ids.length + 1,
    { type: "run.resumed", attempt: 1, discarded: ["b1"] },
  ]);
  expect(await server.get(`/v1/runs/${seen.runId}`)).toMatchObject({
    status: "completed",
    items: [{ text: "hi" }, { text: "Right." }],
  });
  return [...seen.frames, ...rest.frames];
}

describe.each(RUNTIMES)("on SQLite under %s", (runtime) => {
  test("after kill -9, a running run is interrupted and a paused one can be approved", async () => {
    const first = await startCli({ runtime, config: config() });
    const paused = await first.stream({ agent: "pay" });
    const stream = await startTalking(first);
    await first.kill();
    await stream.rest().catch(() => {});

    const second = await startCli({ runtime, cwd: first.cwd });
    await expectInterrupted(second, stream.soFar());
    const { body } = await second.decide(paused.runId, paused.of("approval.request")[0].approvalId);
    expect(body).toMatchObject({ status: "completed", output: "Paid." });
    expect(notes(first.cwd)).toBe("failed\ncompleted\npaid 5\ncompleted\n");
  });

  test("after kill -9, a resumable run goes on in the next process", async () => {
    const first = await startCli({ runtime, config: config() });
    const stream = await startTalking(first, "cut");
    await first.kill();
    await expectResumed(await startCli({ runtime, cwd: first.cwd }), stream.soFar());
    expect(notes(first.cwd)).toBe("completed\n");
  });

  test("a second server on the same file is refused, and the first one's run goes on", async () => {
    const first = await startCli({ runtime, config: config() });
    const stream = await startTalking(first);
    const second = await runCli(["serve", "--port", "0"], { runtime, cwd: first.cwd });
    expect([second.code, second.stderr]).toEqual([1, expect.stringContaining("hookline.db")]);
    expect((await first.post(`/v1/runs/${stream.runId}/cancel`)).body.status).toBe("cancelled");
  });
});

describe.skipIf(skipPostgres)("two instances on Postgres", () => {
  let postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
  });
  afterAll(() => postgres?.close());

  async function startPair(leaseMs = 20_000, args: string[] = []) {
    const env = { HOOKLINE_SECRET: crypto.randomUUID(), URL: await postgres.freshDatabase() };
    const shared = {
      env,
      args,
      cwd: project(),
      config: config(`store: postgresStore(process.env.URL, { leaseMs: ${leaseMs} })`),
    };
    return Promise.all(RUNTIMES.map((runtime) => startCli({ ...shared, runtime })));
  }

  test("follow, cancel and approve each other's runs", async () => {
    const [a, b] = await startPair();
    const stream = await startTalking(a);
    const follower = openStream(await b.request("GET", `/v1/runs/${stream.runId}/events`));
    expect((await b.run({ agent: "talk", threadId: "t" })).body.error.code).toBe("thread_busy");
    expect((await b.post(`/v1/runs/${stream.runId}/cancel`)).body.status).toBe("cancelled");
    expect((await follower.rest()).frames).toEqual((await stream.rest()).frames);

    const { id, approvals } = (await b.run({ agent: "pay" })).body;
    const answers = await Promise.all(
      [a, b, a, b, a, b, a, b].map((server) => server.decide(id, approvals[0].approvalId)),
    );
    expect(answers.map(({ status }) => status).sort()).toEqual([200, ...Array(7).fill(409)]);
    expect(notes(a.cwd)).toBe("cancelled\npaid 5\ncompleted\n");
  });

  test("a frozen one loses its runs when its lease ends, and on waking cannot write to them", async () => {
    const [a, b] = await startPair(2000);
    const [stream, resumable] = [await startTalking(a), await startTalking(a, "cut")];
    process.kill(a.pid, "SIGSTOP");
    const frames = await expectResumed(b, resumable.soFar());
    await expectInterrupted(b, stream.soFar());
    const stored = await b.events(stream.runId);

    process.kill(a.pid, "SIGCONT");
    const seen = await stream.rest();
    expect(seen.terminal.type).toBe("error");
    expect(stored.text.startsWith(seen.text)).toBe(true);
    expect((await a.events(stream.runId)).frames).toEqual(stored.frames);
    expect((await a.run({ agent: "pay" })).body.status).toBe("paused");
    // That run only waits for its model, and its reader must still be given the rest.
    expect((await resumable.rest()).frames).toEqual(frames);
  });

  test("one that is stopped hands its runs over when its drain ends, with no wait for its lease", async () => {
    const [a, b] = await startPair(3_600_000, ["--drain", "0"]);
    const stream = await startTalking(a, "cut");
    process.kill(a.pid, "SIGTERM");
    await expectResumed(b, await stream.rest());
    expect(notes(a.cwd)).toBe("completed\n");
  });

  test("a restart of Postgres delays a follower, but does not strand it", async () => {
    const [a, b] = await startPair();
    const { runId, ids, of } = await a.stream({ agent: "pay" });
    const follower = openStream(await b.request("GET", `/v1/runs/${runId}/events?after=${ids.at(-1)}`));
    await postgres.restart();
    await expect
      .poll(async () => (await a.decide(runId, of("approval.request")[0].approvalId)).status, PATIENT)
      .toBe(200);
    expect(await follower.rest()).toMatchObject({ text: "Paid.", terminal: { status: "completed" } });
  });
});
