import { createClient } from "hookline/client";
import { describe, expect, test } from "vitest";
import { COMMANDS, runCli, spawnCli } from "../support/cli.ts";
import { foldFrames, madeItems } from "../support/fold.ts";
import { serveShop } from "../support/shop.ts";
import { collect } from "./support.ts";

const JOIN = { threadId: "t", input: "more", ifBusy: "join" } as const;
const APPROVE = { decision: "approve" } as const;

async function setUp() {
  const shop = await serveShop();
  /** Starts a run, and gives it once its first reply is held. */
  async function begin(input = "hi") {
    const held = shop.hold();
    const { id } = await client.run({ threadId: "t", input, background: true });
    await held.reached;
    return { id, ...held };
  }
  const client = createClient({ baseUrl: shop.url });
  return { ...shop, client, begin };
}

describe("the client", () => {
  test("joins a run, and its events add up to the run's items", async () => {
    const { client, begin } = await setUp();
    const { id, release } = await begin();
    const stream = client.stream(JOIN);
    const events = [];
    for await (const event of stream) {
      events.push(event);
      release();
    }
    const run = await client.getRun(id);
    expect([stream.joined, stream.runId, run.output]).toEqual([true, id, "Re: more"]);
    expect(foldFrames(events)).toEqual(madeItems(run));
  });

  test.each(["break", "abort", "retry"])("joins once and cancels nothing, through a %s", async (how) => {
    const { url, client, begin, lastRead } = await setUp();
    const { id, release } = await begin();
    const leave = new AbortController();
    const lines: string[] = [];
    async function send(request: Request) {
      const response = await fetch(request);
      if (lines.push(new URL(request.url).pathname) === 1 && how === "retry") throw new Error("cut");
      if (how === "abort") leave.abort();
      return response;
    }
    const joiner = createClient({ baseUrl: url, fetch: send, reconnect: { delayMs: 1 } });
    const first = async () => {
      for await (const event of joiner.stream(JOIN, { signal: leave.signal })) return event.type;
    };
    expect(await first().catch(({ name }) => name)).toBe(how === "abort" ? "AbortError" : "run.start");
    release();
    expect([(await client.wait(id)).status, lastRead()]).toEqual(["completed", ["hi", "Re: hi", "more"]]);
    expect(new Set(lines)).toEqual(new Set(["/v1/runs/stream"]));
  });

  test("cancels the run that a join had to start", async () => {
    const { client, hold } = await setUp();
    hold();
    const stream = client.stream(JOIN);
    for await (const _ of stream) break;
    expect([stream.joined, (await client.getRun(stream.runId)).status]).toEqual([false, "cancelled"]);
  });

  test.each(["run", "stream"])("has onApproval edit and remember, in %s", async (method) => {
    const { client, ran } = await setUp();
    const asked = [];
    const onApproval = ({ rememberAs }) =>
      asked.push(rememberAs) && { ...APPROVE, input: { amount: 2 }, remember: true };
    for (let i = 0; i < 2; i++) {
      const started = client[method]({ threadId: "t", input: "pay" }, { onApproval });
      const end = method === "run" ? await started : (await collect(started)).find(({ type }) => type === "done");
      expect(end.status).toBe("completed");
    }
    expect([asked, ran]).toEqual([["payments"], ["pay 2", "pay 5"]]);
  });

  test("leaves a call waiting if onApproval does, and says when it was withdrawn", async () => {
    const { client } = await setUp();
    const { id, approvals } = await client.run({ input: "pay" }, { onApproval: () => undefined });
    await client.cancel(id);
    const late = client.decide(id, approvals[0].approvalId, APPROVE);
    await expect(late).rejects.toMatchObject({ status: 409, details: { outcome: "withdrawn" } });
  });

  test("finds the calls that do not wait, and their outcomes", async () => {
    const { client, begin } = await setUp();
    for (let i = 0; i < 3; i++) await client.run({ threadId: "t", input: "refund" });
    const [first, second, third] = await client.listPending("t");

    const outcome = client.waitForOutcome(first.id);
    await client.decide(first.id, first.approvals[0].approvalId, APPROVE);
    expect((await client.wait((await outcome).reply.id)).output).toBe('Re: "refund 5"');

    const going = await begin();
    await client.decide(second.id, second.approvals[0].approvalId, { decision: "deny" });
    expect((await client.waitForOutcome(second.id)).reply.id).toBe(going.id);
    expect((await client.waitForOutcome(first.id)).reply.id).toBe((await outcome).reply.id);
    expect(await client.listPending("t")).toEqual([third]);

    await client.cancel(third.id);
    expect(await client.waitForOutcome(third.id)).toMatchObject({ call: { status: "cancelled" }, reply: undefined });
  });
});

describe("`hookline run`", () => {
  const typing = (TYPED: string) => ({
    command: ["sh", "-c", 'printf %s "$TYPED" | "$@"', "sh", ...COMMANDS.bun],
    env: { TYPED },
  });
  const args = (url: string, ...more: string[]) => ["run", "--url", url, "--thread", "t", ...more];

  test("takes edits, asks again after a bad one, and remembers", async () => {
    const { url, ran, client } = await setUp();
    const { code, stderr } = await runCli(args(url, "pay"), typing("e\namount=lots\ny\nedit\namount=2\nalways\n"));
    expect(stderr).toMatch(/always allow "payments".*amount.*\(invalid_request\).*as edited: \{"amount":2\}/s);
    await client.run({ threadId: "t", input: "pay" });
    expect([code, ran]).toEqual([0, ["pay 2", "pay 5"]]);
  });

  test("asks about a call that did not wait, and shows the reply to its outcome", async () => {
    const { url } = await setUp();
    const { code, stdout, stderr } = await runCli(args(url, "refund"), typing("a\ny\n"));
    expect([code, stdout]).toEqual([0, 'Asked.\nRe: "refund 5"\n']);
    expect(stderr).toMatch(/← refund awaits approval.*cannot be remembered.*← refund ok/s);
  });

  test("with --wait, shows what follows someone else's decision", async () => {
    const { url, decide } = await setUp();
    const cli = spawnCli(args(url, "refund", "--wait"));
    await cli.printed(/Waiting for someone/);
    await decide({ decision: "deny", reason: "No." });
    expect([await cli.exited, cli.stdout()]).toEqual([0, 'Asked.\nRe: "No."\n']);
  });

  test("with --join, neither cancels the run nor denies its calls", async () => {
    const { url, client, begin, decide, lastRead } = await setUp();
    const { id, release } = await begin("pay");
    const [leaver, stayer] = ["one", "two"].map((text) => spawnCli(args(url, text, "--join")));
    await Promise.all([leaver, stayer].map((cli) => cli.printed(/Joined run_/)));
    expect(await leaver.kill("SIGINT")).toBe(130);
    release();
    expect([await stayer.exited, (await client.getRun(id)).status]).toEqual([1, "paused"]);
    await decide();
    expect(lastRead().slice(-2).sort()).toEqual(["one", "two"]);
  });
});
