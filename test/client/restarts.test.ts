import { createClient } from "hookline/client";
import { describe, expect, test } from "vitest";
import { locate } from "../server/protocols/use-chat.ts";
import { serveScript } from "../support/app.ts";
import { COMMANDS, spawnCli } from "../support/cli.ts";
import { foldFrames, madeItems } from "../support/fold.ts";
import { cutOnce, restartable } from "../support/restart.ts";
import { calling, PATIENT, spyTool } from "../support/tools.ts";
import { collect, guardedPay } from "./support.ts";

/** A client whose every other failure to connect is a proxy's 502 or 503. `loses` picks answers that never arrive. */
function behindProxy(baseUrl: string, loses = (_: Request) => false, attempts?: number) {
  const proxy = { failures: 0 };
  async function send(request: Request) {
    try {
      const response = await fetch(request);
      if (loses(request)) throw new Error("cut");
      return response;
    } catch (error) {
      if (++proxy.failures % 2) throw error;
      return new Response("<html>", { status: proxy.failures % 4 ? 502 : 503 });
    }
  }
  return { proxy, client: createClient({ baseUrl, fetch: send, reconnect: { delayMs: 2, attempts } }) };
}

const once = (path: string) => {
  let times = 0;
  return ({ url }: Request) => url.includes(path) && times++ === 0;
};

async function setUp(before: object[] = [], loses?: (request: Request) => boolean, attempts?: number) {
  const { agent, paid } = guardedPay();
  const { model, cut, calls } = cutOnce(before);
  const hooks = [{ ...agent.hooks[0], match: "pay" }];
  const server = await restartable({ model, hooks, tools: { ...agent.tools, look: spyTool(), locate } });
  const { client, proxy } = behindProxy(server.url, loses, attempts);
  /** Stops the server for more attempts than a short cut would take. */
  async function outage() {
    await server.stop();
    await expect.poll(() => proxy.failures, { ...PATIENT, interval: 2 }).toBeGreaterThan(7);
    await server.start();
  }
  return { server, client, cut, calls, paid, outage };
}

const PAY = [calling("pay", { amount: 5 })];
const APPROVE = { decision: "approve" } as const;
const RIGHT = { status: "completed", output: "Right." };

describe("across a restart, the client", () => {
  test("streams every frame once", async () => {
    const { server, client, cut, outage } = await setUp();
    const stream = client.stream({ input: "hi" });
    const [events] = await Promise.all([collect(stream), cut.then(outage)]);
    expect(events).toEqual((await server.events(stream.runId)).frames);
    expect(foldFrames(events)).toEqual(madeItems(await client.getRun(stream.runId)));
    expect(events.at(-2)).toMatchObject(RIGHT);
  });

  const paused = (client) => client.run({ input: "hi", onDisconnect: "continue", mode: "stream" });
  test.each([
    ["a run", [], (client) => client.run({ input: "hi", onDisconnect: "continue" })],
    ["a job", [], async (client) => client.wait((await client.run({ input: "hi", background: true })).id)],
    [
      "a decision",
      PAY,
      (client) => paused(client).then((run) => client.decide(run.id, run.approvals[0].approvalId, APPROVE)),
    ],
    [
      "a tool's result",
      [calling("locate")],
      (client) => client.run({ input: "hi", onDisconnect: "continue" }, { tools: { locate: () => "Oslo" } }),
    ],
  ])("waits for %s", async (_, before, ask) => {
    const { client, cut, calls, outage } = await setUp(before);
    const [run] = await Promise.all([ask(client), cut.then(outage)]);
    expect([run, calls()]).toMatchObject([RIGHT, before.length + 2]);
  });

  test("starts a run once the server is back, if it has the attempts", async () => {
    const { server, client, outage } = await setUp([{ text: "Hello." }], undefined, 16);
    await client.health();
    await server.stop();
    const [events] = await Promise.all([collect(client.stream({ input: "hi" })), outage()]);
    expect(events.at(-2)).toMatchObject({ output: "Hello." });
  });
});

test.each([
  [false, undefined, 6],
  [true, undefined, 16],
  [true, 3, 3],
])("with resume %s and attempts %s, the client tries again %i times", async (resume, attempts, expected) => {
  const server = await serveScript(["Hello."], { resume });
  let failures: number | undefined;
  const send = (request: Request) =>
    failures === undefined ? fetch(request) : Promise.reject(new Error(`${failures++}`));
  const client = createClient({ baseUrl: server.url, fetch: send, reconnect: { delayMs: 0, attempts } });
  const { id } = await client.run({ input: "hi", background: true });
  for (const follow of [() => client.wait(id), () => collect(client.events(id))]) {
    failures = 0;
    await expect(follow()).rejects.toMatchObject({ code: "connection_error" });
    expect(failures - 1).toBe(expected);
  }
});

describe("when an answer is lost, the client", () => {
  test("does not start its run twice", async () => {
    const { client, calls } = await setUp([{ text: "Hello." }], once("/runs"));
    expect(await client.run({ input: "hi", onDisconnect: "continue" })).toMatchObject({ output: "Hello." });
    expect([calls(), (await client.listRuns()).data.length]).toEqual([1, 1]);
  });

  test("follows its own decision, and is not given another's for its own", async () => {
    const { server, client, paid } = await setUp([...PAY, { text: "Paid." }], once("/approvals"));
    const { id, approvals } = await client.run({ input: "hi", mode: "stream" });
    const [{ approvalId }] = approvals;
    expect([(await client.decide(id, approvalId, APPROVE)).output, paid]).toEqual(["Paid.", [5]]);

    const late = () => behindProxy(server.url, once("/approvals")).client;
    const refused = { code: "already_decided" };
    await expect(late().decide(id, approvalId, { decision: "deny" })).rejects.toMatchObject(refused);
    await expect(collect(late().decideStream(id, approvalId, { decision: "deny" }))).rejects.toMatchObject(refused);
  });

  test("does not repeat a run that ends with its request", async () => {
    const { client, calls } = await setUp([{ text: "Hello." }], once("/runs"));
    await expect(client.run({ input: "hi" })).rejects.toMatchObject({ code: "connection_error" });
    expect(calls()).toBe(1);
  });
});

describe("`hookline run`", () => {
  async function across(options = {}) {
    const { server, cut } = await setUp([{ text: "Looking.", ...calling("look") }]);
    const cli = spawnCli(["run", "hi", "--url", server.url], options);
    await Promise.all([cut, cli.printed(/Hm\./)]);
    await server.restart();
    expect(await cli.exited).toBe(0);
    return cli;
  }

  test("pipes only the text that stands", async () => {
    const cli = await across();
    expect(cli.stdout()).toBe("Looking.\nRight.\n");
    expect(cli.stderr()).not.toMatch(/Wrong|A hook changed/);
  });

  test.skipIf(!Bun.which("script"))("says on a terminal what was discarded", async () => {
    const command = ["sh", "-c", 'exec script -qec "$*" /dev/null', "sh", ...COMMANDS.bun];
    const shown = (await across({ command })).stdout();
    expect(shown).toMatch(/Wrong\s.*This text above was cut, and is discarded: "Wrong".*Right\./s);
    expect(shown).not.toContain("A hook changed");
  });
});
