import { copyFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { agentTool, type Hook, mask, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import { afterEach, describe, expect, test, vi } from "vitest";
import { scratch, serve, serveScript } from "../../support/app.ts";
import { startCli } from "../../support/cli.ts";
import { skipPostgres } from "../../support/postgres.ts";
import { sharedPostgres } from "../../support/shared.ts";
import { calling, PATIENT, spyTool } from "../../support/tools.ts";
import { echo, LABELLED, PASSWORD, placeholdersIn, untagged } from "./support.ts";

const SECRET = "s".repeat(32);
afterEach(() => vi.unstubAllEnvs());

const fingerprintsIn = (state: string) => Object.values(JSON.parse(state).values).flatMap(Object.keys);

/** A mask, and the `threadState` that it has left after each run, as JSON. */
function watched(hook: Hook) {
  const states: string[] = [];
  return { states, hook: { ...hook, afterRun: (_run, ctx) => states.push(JSON.stringify(ctx.threadState)) } };
}

describe.each(skipPostgres ? ["sqlite"] : ["sqlite", "postgres"])("on %s, after a kill -9", (kind) => {
  // The model prints what it is sent, and then does as the last message says.
  const config = `import { mask, redact, tool } from "hookline";
    import { postgresStore } from "hookline/postgres";
    import * as z from "zod";
    const finish = { type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } };
    const model = {
      name: "obedient",
      async *stream({ messages }) {
        console.log("sent " + JSON.stringify(messages));
        const order = messages.findLast(({ role }) => role === "user").content;
        if (order.includes("look") && messages.at(-1).role === "user") return yield [{ type: "call", name: "lookup" }, finish];
        const [placeholder] = /<SECRET_\\w+>/.exec(JSON.stringify(messages)) ?? [];
        if (order.includes("link")) yield [{ type: "text", text: encodeURIComponent(placeholder) + " " }];
        if (order.includes("hang")) await new Promise(() => console.log("hanging"));
        yield [{ type: "text", text: "It is " + placeholder }, finish];
      },
    };
    const lookup = tool({ description: "", input: z.object({}), run: () => ({ password: "${PASSWORD}/1" }) });
    const store = process.env.PG_URL ? postgresStore(process.env.PG_URL, { leaseMs: 1500 }) : undefined;
    export default { store, agents: { main: { model, tools: { lookup } } }, hooks: [mask(), redact()] };`;

  test.each([
    ["in the step that finds a value", [], "look, hang", `${PASSWORD}/1`],
    ["in the next turn's first call", ["look"], "hang", `${PASSWORD}/1`],
    ["just after a value was restored in a new spelling", [], "look, link, hang", `${PASSWORD}%2F1`],
  ])(
    "%s, it stays masked",
    async (_, earlier, fatal, value) => {
      const env = {
        HOOKLINE_SECRET: SECRET,
        PG_URL: kind === "postgres" ? await sharedPostgres.migratedDatabase() : "",
      };
      const before = await startCli({ config, env });
      for (const input of earlier) await before.run({ threadId: "t", input });
      before.stream({ threadId: "t", input: fatal }).catch(() => {});
      await before.printed(/^hanging/m);
      await before.kill();

      const after = await startCli({ cwd: before.cwd, env });
      const again = async () => (await after.run({ threadId: "t", input: `Is it ${value}?` })).body.status;
      await expect.poll(again, PATIENT).toBe("completed");
      await after.printed(/^sent .*Is it <SECRET_\w+>\?/m);
      expect(before.output() + after.output()).not.toContain(PASSWORD);
    },
    60_000,
  );
});

describe("a value whose label has left the history stays masked", () => {
  const start = () =>
    serveScript(({ messages }) => (messages.at(-1).content === "look" ? calling("lookup") : "Noted."), {
      accepts: ["thread"],
      hooks: [mask(), redact()],
      tools: { lookup: spyTool(() => ({ password: PASSWORD })) },
    });
  const lastSent = (server) => untagged(echo(server.model.requests.at(-1)));

  test("after an edit of the turn that found it", async () => {
    const server = await start();
    const { id } = (await server.run({ input: "look" })).body;
    await server.run({ replace: id, input: `Is it ${PASSWORD}?` });
    expect(server.model.requests.at(-1).messages).toHaveLength(1);
    expect(lastSent(server)).toBe("Is it <SECRET>?");
  });

  test("in each branch from one previous_response_id", async () => {
    const server = await start();
    const { id } = (await server.post("/v1/responses", { model: "main", input: "look" })).body;
    for (const word of ["Is", "Was", "Will"]) {
      await server.post("/v1/responses", { model: "main", previous_response_id: id, input: `${word} ${PASSWORD}` });
      expect(lastSent(server)).toBe(`${word} <SECRET>`);
    }
  });

  test("in a request with an item_reference to that thread", async () => {
    const server = await start();
    const { output } = (await server.post("/v1/responses", { model: "main", input: "look" })).body;
    const input = [
      { type: "item_reference", id: output.at(-1).id },
      { role: "user", content: `Is it ${PASSWORD}?` },
    ];
    await server.post("/v1/responses", { model: "main", input });
    expect(lastSent(server)).toBe("Is it <SECRET>?");
  });
});

const told = (count: number, word = (i: number) => `word-${1000 + i}`) =>
  Array.from({ length: count }, (_, i) => `code word: ${word(i)}`).join(" ");

test("2,048 values are stored once, and not again with every turn", async () => {
  const file = join(scratch(), "runs.db");
  const hooks = [mask(LABELLED), redact({ patterns: LABELLED.patterns })];
  const server = await serveScript(() => "Yes.", { hooks }, { store: sqliteStore(file) });
  const { threadId } = (await server.run({ input: told(2048) })).body;
  for (let i = 0; i < 40; i++) await server.run({ threadId, input: `word-${1000 + i}` });
  expect(untagged(echo(server.model.requests.at(-1)))).toBe("<PATTERNS>");
  await server.close();
  // A copy for each turn would be 5 MB.
  expect(statSync(file).size).toBeLessThan(800_000);
}, 60_000);

test.each([
  ["a few values", told(3), "word-1001 and word-1000"],
  ["more values than it keeps", told(2100), "word-2000"],
  ["more spellings than it keeps", told(1000, (i) => `wo/r"d-${i}`), "So?"],
])("a thread with %s in its history has the same state after turns that bring no new one", async (_, input, last) => {
  const { hook, states } = watched(mask(LABELLED));
  const server = await serveScript(() => "Yes.", { hooks: [hook] });
  for (const text of [input, "Again?", last]) {
    await server.run({ threadId: "t", input: text });
  }
  await expect.poll(() => states.length, PATIENT).toBe(3);
  expect(new Set(states).size).toBe(1);
  expect(states[0].length).toBeGreaterThan(100);
});

test("the state has no value or pattern in it, and stays within its limit whatever the rules are called", async () => {
  const patterns = [{ name: "é".repeat(200), pattern: LABELLED.patterns[0] }, /sesame-\w+/];
  const { hook, states } = watched(mask({ presets: [], patterns, values: () => ["swordfish"] }));
  const server = await serveScript(() => "Yes.", { hooks: [hook] });
  const { status } = (await server.run({ input: `${told(2048)} sesame-a/b swordfish` })).body;
  await expect.poll(() => states.length, PATIENT).toBe(1);
  expect([status, Buffer.byteLength(states[0]) < 200_000]).toEqual(["completed", true]);
  expect(states[0]).not.toMatch(/word-1|sesame|swordfish/);
});

test("a branch from two threads that are full keeps no more than one of them may", async () => {
  const { hook, states } = watched(mask(LABELLED));
  const server = await serveScript(() => "Yes.", { accepts: ["thread"], hooks: [hook] });
  const input = [];
  for (const name of ["ann", "bob"]) {
    const { body } = await server.post("/v1/responses", { model: "main", input: told(2048, (i) => `${name}-${i}-x`) });
    input.push({ type: "item_reference", id: body.output[0].id });
  }
  await server.post("/v1/responses", {
    model: "main",
    input: [...input, { role: "user", content: "ann-7-x bob-7-x" }],
  });
  expect(untagged(echo(server.model.requests[2]))).toBe("<PATTERNS> <PATTERNS>");
  await expect.poll(() => states.length, PATIENT).toBe(3);
  expect(fingerprintsIn(states[2])).toHaveLength(2048);
});

test("sub-agents that run at once each add what they find", async () => {
  const bothAsked = Promise.withResolvers<void>();
  let asked = 0;
  const helper = scriptedModel(async ({ messages }) => {
    if (messages.length > 1) return "Found.";
    if (++asked === 2) bothAsked.resolve();
    await bothAsked.promise;
    return calling("lookup", { name: messages[0].content });
  });
  const calls = ["ann", "bob"].map((input) => ({ name: "ask", input: { input } }));
  const model = scriptedModel([{ calls }, "Done.", "Yes."]);
  const server = await serve({
    agents: {
      main: { model, hooks: [mask(LABELLED)], tools: { ask: agentTool({ agent: "helper", description: "" }) } },
      helper: { model: helper, internal: true, tools: { lookup: spyTool(({ name }) => `code word: ${name}-fish`) } },
    },
  });
  for (const input of ["Ask", "ann-fish bob-fish"]) await server.run({ threadId: "t", input });
  expect(untagged(echo(model.requests[2]))).toBe("<PATTERNS> <PATTERNS>");
});

test("a run that is under way masks what the sub-agent of a deferred call has found", async () => {
  const [reached, gate] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const work = spyTool(() => {
    reached.resolve();
    return gate.promise;
  });
  const model = scriptedModel([calling("ask", { input: "Look." }), calling("work"), "Done."]);
  const helper = scriptedModel((request) =>
    request.messages.length === 1 ? calling("lookup") : `It is ${placeholdersIn(request)[0]}`,
  );
  const server = await serve({
    agents: {
      main: { model, tools: { work, ask: agentTool({ agent: "helper", description: "" }) } },
      helper: { model: helper, internal: true, tools: { lookup: spyTool(() => "code word: marlin") } },
    },
    hooks: [mask(LABELLED), { name: "later", match: "ask", beforeTool: () => ({ ask: "Sure?", wait: false }) }],
  });
  const running = server.run({ input: "code word: turbot" });
  await reached.promise;
  const [{ id, approvals }] = (await server.get("/v1/runs?status=paused")).data;
  await server.decide(id, approvals[0].approvalId);
  gate.resolve();
  await running;
  expect(untagged(model.requests[2].messages.at(-1).output)).toBe("It is <PATTERNS>");
});

/** A store of release 0.2.0 with one thread that has masks, and one entry that no secret wrote. */
function storeOfRelease() {
  // It left these for "password=Xk7qPz93mWv2Lr code word: swordfish", in the tenant `default` and under this secret.
  const masks = [
    "Y7O/X2moZjdJxXXYtYZLNUZ10WBZiQ1qeNH4h8sMsecret",
    "mqUOdWjn/9hMcHGZHVckvRxmWipX9yBwMX09IfE/patterns[0]",
  ];
  const file = join(scratch(), "runs.db");
  copyFileSync(join(import.meta.dirname, "../../release/0.2.0/sqlite.db"), file);
  const db = new DatabaseSync(file);
  const { thread } = db
    .prepare(
      `UPDATE runs SET record = json_set(record, '$.carry.masks', json(?))
       WHERE tenant = 'default' AND status = 'completed' AND parent_thread IS NULL AND latest RETURNING thread`,
    )
    .all(JSON.stringify([...masks, `${"A".repeat(40)}secret`]))[0];
  db.close();
  return { file, thread };
}

/** Gives a function that takes one turn in that thread, on a new server, and gives the message as the model got it. */
function turnsAfterRelease() {
  const { file, thread } = storeOfRelease();
  return async (secret: string, previous: string, input: string, names = ["mask"]) => {
    vi.stubEnv("HOOKLINE_SECRET", secret);
    vi.stubEnv("HOOKLINE_SECRET_PREVIOUS", previous);
    const hooks = names.map((name) => mask({ name, patterns: LABELLED.patterns }));
    const server = await serveScript(() => "Yes.", { hooks }, { store: sqliteStore(file) });
    await server.run({ threadId: thread, input });
    await server.close();
    return untagged(echo(server.model.requests[0]));
  };
}

test("any turn carries what release 0.2.0 remembered to a new secret, also for a mask that has no part in it", async () => {
  const sentUnder = turnsAfterRelease();
  await sentUnder("second", SECRET, "hi", []);
  expect(await sentUnder("second", "", "swordfish")).toBe("<PATTERNS>");
  await sentUnder("third", "second", "hi");
  expect(await sentUnder("third", "", "swordfish", ["a sub-agent's"])).toBe("<PATTERNS>");
});

test("a branch carries what release 0.2.0 remembered to a new secret", async () => {
  const { file, thread } = storeOfRelease();
  const deploy = (previous: string, hooks: Hook[]) => {
    vi.stubEnv("HOOKLINE_SECRET", "new");
    vi.stubEnv("HOOKLINE_SECRET_PREVIOUS", previous);
    return serveScript(() => "Yes.", { accepts: ["thread"], hooks }, { store: sqliteStore(file) });
  };
  const first = await deploy(SECRET, []);
  const { id } = (await first.get(`/v1/threads/${thread}/items`)).data.at(-1);
  const input = [
    { type: "item_reference", id: id.replace("item", "msg_run") },
    { role: "user", content: "hi" },
  ];
  await first.post("/v1/responses", { model: "main", input });
  const [{ threadId }] = (await first.get("/v1/runs")).data;
  await first.close();
  const second = await deploy("", [mask({ patterns: LABELLED.patterns })]);
  await second.run({ threadId, input: "swordfish" });
  expect([threadId === thread, untagged(echo(second.model.requests[0]))]).toEqual([false, "<PATTERNS>"]);
});

test("what release 0.2.0 remembered outlasts a wrong secret, a change of secret, and the loss of its own", async () => {
  const sentUnder = turnsAfterRelease();
  expect(await sentUnder("new", "", "code word: marlin")).toBe("code word: <PATTERNS>");
  expect(await sentUnder("new", SECRET, "swordfish")).toBe("<PATTERNS>");
  expect(await sentUnder("new", "", `${PASSWORD} swordfish marlin`)).toBe("<SECRET> <PATTERNS> <PATTERNS>");
});

test("what release 0.2.0 remembered is converted once, and keeps its placeholders and its rules", async () => {
  vi.stubEnv("HOOKLINE_SECRET", SECRET);
  const { file, thread } = storeOfRelease();
  const { patterns } = LABELLED;
  const { hook, states } = watched(mask({ patterns }));
  const hooks = [hook, redact({ presets: ["secrets"], patterns })];
  const server = await serveScript(echo, { hooks }, { store: sqliteStore(file) });
  for (const _ of [1, 2]) {
    const { output } = (await server.run({ threadId: thread, input: `${PASSWORD} swordfish` })).body;
    expect(placeholdersIn(echo(server.model.requests.at(-1)))).toEqual(["<SECRET_d0379e>", "<PATTERNS_f1fe5d>"]);
    expect(output).toBe("[REDACTED] [REDACTED]");
  }
  await expect.poll(() => states.length, PATIENT).toBe(2);
  expect(states[1]).toBe(states[0]);
  // The third was written under another secret.
  expect(JSON.parse(states[0]).masks).toEqual([`${"A".repeat(40)}secret`]);
  expect(fingerprintsIn(states[0])).toHaveLength(2);
});
