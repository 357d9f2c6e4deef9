import { readFileSync } from "node:fs";
import { type AgentConfig, type Config, type Hook, type Model, mask, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { type Script, scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { StoreError } from "../../src/store/store.ts";
import { echo, LABELLED, untagged } from "../hooks/mask/support.ts";
import { serveBefore, servePassthrough, TERMS, TOKEN, user } from "../server/protocols/passthrough/support.ts";
import { scratch, serve } from "../support/app.ts";
import { PEOPLE } from "../support/people.ts";
import * as mock from "../support/provider.ts";
import { onEveryStore } from "../support/stores.ts";
import { callThenAnswer, PATIENT, spyTool, stallingModel } from "../support/tools.ts";
import { startWorker } from "../support/workerd.ts";

type Server = Awaited<ReturnType<typeof serve>>;

function useSecrets(secret: string, previous = ""): void {
  vi.stubEnv("HOOKLINE_SECRET", secret);
  vi.stubEnv("HOOKLINE_SECRET_PREVIOUS", previous);
}

const complaints = ({ logs }: Pick<Server, "logs">) => logs.filter(({ msg }) => msg.includes("opens none"));

const counter: Hook = {
  name: "counter",
  beforeRun(_, { threadState }) {
    threadState.runs = Number(threadState.runs ?? 0) + 1;
    return { respond: String(threadState.runs) };
  },
};
const ASK: Hook = { name: "ask", beforeTool: () => ({ ask: "Sure?" }) };

onEveryStore((database, kind) => {
  if (kind === "memory") {
    test("a token that a caller was given under the previous secret still opens", async () => {
      const reply = mock.message([mock.thinking(`Use ${TOKEN} now.`), { type: "text", text: "Done." }]);
      const options = { config: { hooks: [redact()] } };
      const { body } = TERMS.messages;
      useSecrets("a");
      const first = await servePassthrough([reply], options);
      const { content } = await first.ask("messages", body([user("Hi")]));
      expect(JSON.stringify(content)).not.toContain(TOKEN);
      useSecrets("b", "a");
      const second = await serveBefore(first.provider, options);
      await second.ask("messages", body([user("Hi"), { role: "assistant", content }, user("More")]));
      expect(second.sent()[1].messages[1].content).toEqual(reply.content);
    });
    return;
  }

  /** Gives a function that stops the last server, and starts the next on the same store under these secrets. */
  async function deployments(script: Script, agent: Partial<AgentConfig>, config: Partial<Config> = {}) {
    const { open } = await database();
    let last: Server | undefined;
    return async (secret: string, previous?: string, changes: Partial<AgentConfig> = {}) => {
      await last?.close();
      useSecrets(secret, previous);
      const model = scriptedModel(script);
      last = await serve({ ...config, store: open(), agents: { main: { model, ...agent, ...changes } } });
      const { run } = last;
      const say = async (input = "hi") => (await run({ threadId: "t", input })).body;
      /** The message as the model got it. */
      const sent = (input: string) => say(input).then(() => untagged(echo(model.requests.at(-1))));
      return { ...last, say, sent };
    };
  }

  /** Keeps the label out of the history, so that only the thread's memory can mask the value later. */
  const forgetful = (options: object = LABELLED) => [mask(options), redact({ patterns: [/code word: \S+/] })];

  test("a paused run is refused under the wrong secret, which is said at startup, and opens under the previous one", async () => {
    const deploy = await deployments(callThenAnswer("pay"), { tools: { pay: spyTool() }, hooks: [ASK] });
    const first = await deploy("a");
    const { id, approvals } = await first.say();
    const wrong = await deploy("b");
    expect(complaints(wrong)).toMatchObject([
      { level: "error", msg: expect.stringContaining("HOOKLINE_SECRET_PREVIOUS") },
    ]);
    expect((await wrong.decide(id, approvals[0].approvalId)).body.error.code).toBe("secret_mismatch");
    const right = await deploy("b", "a");
    expect((await right.decide(id, approvals[0].approvalId)).body.output).toBe("Done.");
    expect([complaints(first), complaints(right)]).toEqual([[], []]);
  });

  test("a start that cannot read the secret goes on if the store is away, and otherwise frees the store", async () => {
    const { open } = await database();
    const agents = { main: { model: scriptedModel([]), hooks: [counter] } };
    function failingOnce(error: Error) {
      const store = open();
      vi.spyOn(store, "secret").mockRejectedValueOnce(error);
      return store;
    }
    const first = await serve({ store: open(), agents });
    await first.run({ threadId: "t" });
    await first.close();

    const refused = failingOnce(new Error("no key"));
    const close = vi.spyOn(refused, "close");
    await expect(serve({ store: refused, agents })).rejects.toThrow("no key");
    expect(close).toHaveBeenCalledOnce();
    const next = await serve({ store: failingOnce(new StoreError("the store is away")), agents });
    expect((await next.run({ threadId: "t" })).body.output).toBe("2");
  });

  test("a running run is resumed from checkpoints of the previous secret", async () => {
    const { model, stalled } = stallingModel();
    const deploy = await deployments(() => "Again.", { resume: true });
    const { body } = await (await deploy("a", "", { model })).run({ background: true });
    await stalled;
    const next = await deploy("b", "a");
    await expect.poll(() => next.get(`/v1/runs/${body.id}`), PATIENT).toMatchObject({ output: "Again." });
    expect(complaints(next)).toEqual([]);
  });

  test("a running run waits under the wrong secret, which is said at startup, until it is cancelled", async () => {
    const deploy = await deployments(() => "Again.", { resume: true });
    const first = await deploy("a", "", { model: stallingModel().model });
    const [kept, cancelled] = await Promise.all([1, 2].map(async () => (await first.run({ background: true })).body));
    const wrong = await deploy("b");
    expect(complaints(wrong)).toHaveLength(1);
    await expect.poll(() => wrong.logs.filter(({ msg }) => msg.startsWith("run waits")), PATIENT).toHaveLength(2);
    const joined = await wrong.run({ threadId: kept.threadId, ifBusy: "join" });
    expect(joined.body.error.code).toBe("secret_mismatch");
    const { body } = await wrong.post(`/v1/runs/${cancelled.id}/cancel`);
    expect(body.error).toMatchObject({ code: "interrupted", message: expect.stringContaining("HOOKLINE_SECRET") });

    const { of, text } = await (await deploy("b", "a")).events(kept.id);
    expect([of("run.resumed").map(({ attempt }) => attempt), text.endsWith("Again.")]).toEqual([[1], true]);
  });

  test("a restart does not make a run wait longer for its secret", async () => {
    const deploy = await deployments(() => "Again.", { resume: true });
    const { body } = await (await deploy("a", "", { model: stallingModel().model })).run({ background: true });
    await deploy("b");
    vi.setSystemTime(Date.now() + 365 * 86_400_000);
    onTestFinished(() => void vi.useRealTimers());
    expect((await (await deploy("b")).get(`/v1/runs/${body.id}`)).error?.code).toBe("interrupted");
  });

  test.runIf(kind === "postgres")("instances with the wrong secret leave a run to one that has the right", async () => {
    const { open } = await database();
    function instance(secret: string, model: Model = scriptedModel(() => "Again.")) {
      useSecrets(secret);
      return serve({ store: open(), agents: { main: { model, resume: true } } });
    }
    const first = await instance("a", stallingModel().model);
    const { body } = await first.run({ background: true });
    await first.close();
    const wrong = [await instance("b"), await instance("c")];
    const right = await instance("a");
    await expect.poll(() => right.get(`/v1/runs/${body.id}`), PATIENT).toMatchObject({ output: "Again." });
    expect(wrong.map(({ logs }) => logs.filter(({ msg }) => msg.startsWith("run waits")).length)).toEqual([1, 1]);
  });

  test("one turn carries a thread's masks to each new secret, even those that it does not meet", async () => {
    const deploy = await deployments(() => "Yes.", { hooks: forgetful() });
    await (await deploy("a")).say("code word: marlin and code word: swordfish and code word: turbot");
    expect(await (await deploy("b", "a")).sent("marlin, code word: halibut")).toBe("<PATTERNS>, code word: <PATTERNS>");
    expect(await (await deploy("b")).sent("swordfish")).toBe("<PATTERNS>");
    await (await deploy("c", "b")).say();
    const last = await deploy("c");
    expect(await last.sent("marlin swordfish turbot halibut cod")).toBe(`${"<PATTERNS> ".repeat(4)}cod`);
    expect(last.logs.filter(({ level }) => level !== "info")).toEqual([]);
  });

  test("a state is sealed again by a run in which its hook has no part", async () => {
    const deploy = await deployments(() => "Yes.", { hooks: [counter] });
    await (await deploy("a")).say();
    await (await deploy("b", "a", { hooks: [] })).say();
    expect((await (await deploy("b")).say()).output).toBe("2");
  });

  test("a state that will not open fails its hook, and is there when its secret is back", async () => {
    const deploy = await deployments(() => "Yes.", { hooks: [counter] });
    await (await deploy("a")).say();
    const wrong = await deploy("b");
    expect(complaints(wrong)).toHaveLength(1);
    expect((await wrong.say()).error).toMatchObject({
      code: "hook_error",
      hook: "counter",
      message: expect.stringContaining("HOOKLINE_SECRET_PREVIOUS"),
    });
    expect((await (await deploy("a")).say()).output).toBe("2");
  });

  test("a mask goes on without a state that will not open, says so, and later has both", async () => {
    const deploy = await deployments(() => "Yes.", { hooks: forgetful() });
    await (await deploy("a")).say("code word: marlin");
    const wrong = await deploy("b");
    expect(await wrong.sent("code word: turbot")).toBe("code word: <PATTERNS>");
    expect(wrong.logs).toContainEqual(expect.objectContaining({ level: "warn", threadId: "t", hook: "mask" }));
    expect(await (await deploy("a")).sent("marlin")).toBe("<PATTERNS>");
    await (await deploy("b", "a")).say();
    expect(await (await deploy("b")).sent("marlin turbot")).toBe("<PATTERNS> <PATTERNS>");
  });

  test("an erased user's tokens still count on the day that the secret changes", async () => {
    const deploy = await deployments(() => "Yes.", {}, { auth: PEOPLE, limits: { tokensPerDay: { user: 1 } } });
    const ann = (await deploy("a")).as("ann");
    expect((await ann.run()).status).toBe(200);
    expect((await ann.request("DELETE", "/v1/users/ann")).ok).toBe(true);
    const next = await deploy("b", "a");
    expect([(await next.as("ann").run()).status, (await next.as("bob").run()).status]).toEqual([429, 200]);
  });

  test("a stored response is followed, and its items named, under the previous secret", async () => {
    const { open } = await database();
    const replies = [mock.response([mock.reasoning("Hm."), mock.outputMessage("One.")]), TERMS.responses.says("Two.")];
    const under = (secret: string, previous?: string) => {
      useSecrets(secret, previous);
      return { config: { store: open() } };
    };
    const first = await servePassthrough((_, i) => replies[i] ?? TERMS.responses.says("More."), under("a"));
    const ask = (server, input, previous?) =>
      server.ask("responses", { model: "m", input, previous_response_id: previous?.id }, false);
    const one = await ask(first, [{ role: "developer", content: "Be brief." }, user("Go.")]);
    await first.close();
    const wrong = await serveBefore(first.provider, under("b"));
    expect(complaints(wrong)).toHaveLength(1);
    await wrong.close();

    const second = await serveBefore(first.provider, under("b", "a"));
    const two = await ask(second, [user("On.")], one);
    await ask(second, [user("Go."), ...one.output.map(({ id }) => ({ type: "item_reference", id })), user("So?")]);
    await second.close();
    await ask(await serveBefore(first.provider, under("b")), [user("Last.")], two);
    const [, , named, last] = first.provider.requests.map(({ text }) => text);
    expect(named).toMatch(/Hm\..*One\..*So\?/);
    expect(last).toMatch(/Be brief\..*Go\..*Hm\..*One\..*On\..*Two\..*Last\./);
  });

  if (kind === "postgres") {
    test("two instances that each have the other's secret share threads and paused runs", async () => {
      const { open } = await database();
      async function instance(secret: string, previous: string) {
        useSecrets(secret, previous);
        const model = scriptedModel(callThenAnswer("pay"));
        const main = { model, tools: { pay: spyTool() }, hooks: [...forgetful(), ASK] };
        return { ...(await serve({ store: open(), agents: { main } })), model };
      }
      const pair = [await instance("a", "b"), await instance("b", "a")];
      for (const [i, input] of ["code word: marlin", "marlin code word: turbot", "marlin turbot", "turbot"].entries()) {
        const { id, approvals } = (await pair[i % 2].run({ threadId: "t", input })).body;
        expect((await pair[(i + 1) % 2].decide(id, approvals[0].approvalId)).body.output).toBe("Done.");
      }
      expect(JSON.stringify(pair.map(({ model }) => model.requests))).not.toMatch(/marlin|turbot/);
    });
    return;
  }

  describe("and whatever the store", () => {
    test("redact still hides a restored value by the rule that found it under the previous secret", async () => {
      const deploy = await deployments(echo, { hooks: [mask(LABELLED), redact({ patterns: LABELLED.patterns })] });
      await (await deploy("a")).say("code word: marlin");
      await (await deploy("b", "a")).say("nothing");
      expect((await (await deploy("b")).say("marlin")).output).toBe("[REDACTED]");
    });

    test("a branch from a thread whose state will not open stores nothing of it", async () => {
      const deploy = await deployments(() => "Yes.", { accepts: ["thread"], hooks: [counter] });
      const { body } = await (await deploy("a")).post("/v1/responses", { model: "main", input: "hi" });
      const wrong = await deploy("b");
      const input = [{ type: "item_reference", id: body.output[0].id }, user("So?")];
      expect((await wrong.post("/v1/responses", { model: "main", input })).status).toBe(500);
      const [{ id }] = (await wrong.get("/v1/runs")).data;
      expect(await wrong.get(`/v1/runs/${id}`)).toMatchObject({ error: { hook: "counter" }, items: [] });
    });

    test("the key file's text serves as the previous secret", async () => {
      const path = `${scratch()}/db`;
      const start = () =>
        serve({ store: sqliteStore(path), agents: { main: { model: scriptedModel([]), hooks: [counter] } } });
      useSecrets("");
      const first = await start();
      await first.run({ threadId: "t" });
      await first.close();
      useSecrets("b", readFileSync(`${path}.key`, "utf8").trim());
      expect((await (await start()).run({ threadId: "t" })).body.output).toBe("2");
    });
  });
});

test("a Durable Object takes both secrets from its env, and says when they open nothing", async () => {
  const source = `
    import { demoModel } from "hookline";
    import { durableApp } from "hookline/cloudflare";
    const app = durableApp(() => ({ agents: { main: { model: demoModel() } }, hooks: [{ name: "counter", ${counter.beforeRun} }] }));
    export const Hookline = app.object;
    export default { fetch: app.fetch };`;
  // From a later date, workerd also copies the bindings to process.env.
  const options = { source, objects: { HOOKLINE: "Hookline" }, compatibilityDate: "2025-09-01" };
  const first = await startWorker({ ...options, env: { HOOKLINE_SECRET: "a" } });
  await first.run({ threadId: "t" });
  const wrong = await first.restart({ env: { HOOKLINE_SECRET: "b" } });
  expect((await wrong.run({ threadId: "t" })).status).toBe(500);
  await expect.poll(wrong.output, PATIENT).toContain("opens none");
  const right = await wrong.restart({ env: { HOOKLINE_SECRET: "b", HOOKLINE_SECRET_PREVIOUS: "a" } });
  expect((await right.run({ threadId: "t" })).body.output).toBe("2");
});

test("a secret with a stray line ending is warned of, since it looks the same as one without", async () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  async function warnedOf(secret: string, previous: string) {
    useSecrets(secret, previous);
    const { logs } = await serve({
      store: sqliteStore(`${scratch()}/db`),
      agents: { main: { model: scriptedModel([]) } },
    });
    return logs.filter(({ msg }) => msg.includes("white space")).map(({ msg }) => msg.split(" ")[0]);
  }
  expect(await warnedOf("a\r", "b c")).toEqual(["HOOKLINE_SECRET"]);
  expect(await warnedOf("a", "b\n")).toEqual(["HOOKLINE_SECRET_PREVIOUS"]);
});
