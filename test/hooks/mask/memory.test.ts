import { join } from "node:path";
import { agentTool, mask, memoryStore, redact } from "hookline";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import { afterEach, describe, expect, test, vi } from "vitest";
import { bytesIn, scratch, serve, serveScript } from "../../support/app.ts";
import { skipPostgres } from "../../support/postgres.ts";
import { sharedPostgres } from "../../support/shared.ts";
import { calling, spyTool } from "../../support/tools.ts";
import { echo, LABELLED, placeholdersIn, untagged } from "./support.ts";

const WORD = "swordfish";
const TOLD = `code word: ${WORD}`;

/** Says the first placeholder that it was sent, with no label. */
const repeat = (request) => `It is ${placeholdersIn(request)[0]}`;

afterEach(() => vi.unstubAllEnvs());

/** Each gives a way to open the same store again. */
const STORES = {
  async sqlite() {
    const file = join(scratch(), "runs.db");
    return () => sqliteStore(file);
  },
  async postgres() {
    vi.stubEnv("HOOKLINE_SECRET", "s".repeat(32));
    const url = await sharedPostgres.freshDatabase();
    return () => postgresStore(url);
  },
};

describe.each(skipPostgres ? ["sqlite"] : ["sqlite", "postgres"])("on %s", { timeout: 60_000 }, (kind) => {
  describe.each(["stream", "run"])("by %s", (how) => {
    const latest = async (server) => (await server.get("/v1/runs")).data[0];

    test("a value keeps its placeholder through a pause and a restart, and the approved tool gets it", async () => {
      const open = await STORES[kind]();
      const act = spyTool(() => WORD);
      const agent = { tools: { act }, hooks: [mask(LABELLED), { name: "ask", beforeTool: () => ({ ask: "Sure?" }) }] };
      const script = (request) => calling("act", { word: placeholdersIn(request)[0] });
      const before = await serveScript(script, agent, { store: open() });
      await before[how]({ input: TOLD });
      const { id, approvals } = await latest(before);
      await before.close();

      const after = await serveScript(repeat, agent, { store: open() });
      await after.decide(id, approvals[0].approvalId);
      await expect.poll(() => latest(after)).toMatchObject({ status: "completed", output: `It is ${WORD}` });
      expect(act.run.mock.calls[0][0]).toEqual({ word: WORD });
      const [placeholder] = placeholdersIn(before.model.requests);
      expect(placeholdersIn(after.model.requests)).toEqual([placeholder, placeholder, placeholder]);
    });

    test("a value stays masked in later turns, after redact has removed the one with the label", async () => {
      const open = await STORES[kind]();
      // It has another rule than the mask, so it lets the restored value through.
      const agent = { hooks: [mask(LABELLED), redact({ patterns: [/code word: \S+/] })] };
      const first = await serveScript(repeat, agent, { store: open() });
      await first[how]({ input: TOLD });
      const { threadId } = await latest(first);
      await first.close();

      const later = await serveScript(() => "Yes.", agent, { store: open() });
      await later[how]({ threadId, input: "Sure?" });
      await later[how]({ threadId, input: `So, ${WORD}?` });
      const [placeholder] = placeholdersIn(first.model.requests);
      expect(later.model.requests[1].messages.slice(1).map(({ content }) => content)).toEqual([
        `It is ${placeholder}`,
        "Sure?",
        "Yes.",
        `So, ${placeholder}?`,
      ]);
      expect(JSON.stringify(later.model.requests)).not.toContain(WORD);
    });
  });
});

test("what is remembered of a value is not the value", async () => {
  const folder = scratch();
  const hooks = [mask(LABELLED), redact({ patterns: LABELLED.patterns })];
  const server = await serveScript(() => "Yes.", { hooks }, { store: sqliteStore(join(folder, "runs.db")) });
  const { threadId } = (await server.run({ input: TOLD })).body;
  const stored = bytesIn(folder);
  for (const encoding of ["utf8", "hex", "base64"]) expect(stored).not.toContain(Buffer.from(WORD).toString(encoding));
  await server.run({ threadId, input: WORD });
  await server.run({ input: WORD });
  expect(server.model.requests.slice(1).map((request) => untagged(echo(request)))).toEqual(["<PATTERNS>", WORD]);
});

test("a thread remembers the 2,048 values that it used last", async () => {
  const words = Array.from({ length: 2050 }, (_, i) => `word-${1000 + i}`);
  const hooks = [mask(LABELLED), redact({ patterns: LABELLED.patterns })];
  const server = await serveScript(() => "Yes.", { hooks });
  const input = `${words.map((word) => `code word: ${word}`).join(" ")} ${words[0]}`;
  const { threadId } = (await server.run({ input })).body;
  await server.run({ threadId, input: words.slice(0, 4).join(" ") });
  expect(untagged(echo(server.model.requests[1]))).toBe(`<PATTERNS> ${words[1]} ${words[2]} <PATTERNS>`);
});

test("a placeholder is the same for one tenant and user under one secret, and differs otherwise", async () => {
  const placeholder = async (secret: string, tenant: string, user?: string) => {
    vi.stubEnv("HOOKLINE_SECRET", secret.repeat(32));
    const store = sqliteStore(join(scratch(), "runs.db"));
    const server = await serveScript(
      echo,
      { hooks: [mask()] },
      { store, auth: () => ({ tenant, user, role: "admin" }) },
    );
    await server.run({ input: "ada@example.com" });
    return placeholdersIn(server.model.requests)[0];
  };
  const all = [];
  for (const caller of ["a t u", "a t u", "b t u", "a s u", "a t v", "a t", "a tu"]) {
    all.push(await placeholder(...caller.split(" ")));
  }
  expect(all[0]).toBe(all[1]);
  expect(new Set(all).size).toBe(6);
});

describe("with a sub-agent", () => {
  const delegate = async (outer, inner, tools = {}) => {
    const [main, helper] = [scriptedModel(outer), scriptedModel(inner)];
    const server = await serve({
      store: memoryStore(),
      agents: {
        main: { model: main, hooks: [mask(LABELLED)], tools: { ask: agentTool({ agent: "helper", description: "" }) } },
        helper: { model: helper, internal: true, tools },
      },
    });
    return { server, sent: () => JSON.stringify([main.requests, helper.requests]) };
  };

  test("a value in its task stays masked with no label, and its tools get it", async () => {
    const act = spyTool();
    const { server, sent } = await delegate(
      (request, call) => (call === 0 ? calling("ask", { input: repeat(request) }) : repeat(request)),
      (request, call) => (call === 0 ? calling("act", { word: placeholdersIn(request)[0] }) : "Done."),
      { act },
    );
    expect((await server.run({ input: TOLD })).body.output).toBe(`It is ${WORD}`);
    expect(act.run.mock.calls[0][0]).toEqual({ word: WORD });
    expect(sent()).not.toContain(WORD);
  });

  test("a value that it found stays masked in its answer", async () => {
    const { server, sent } = await delegate(
      (request, call) => (call === 0 ? calling("ask", { input: "Look" }) : repeat(request)),
      (request, call) => (call === 0 ? calling("act") : repeat(request)),
      { act: spyTool(() => TOLD) },
    );
    const { body } = await server.run();
    expect(sent()).not.toContain(WORD);
    expect(body.output).toBe(`It is ${WORD}`);
  });
});

test("a value is masked for the summary's model, and stays masked in the summary, in that run and the next", async () => {
  const summariser = scriptedModel(repeat);
  const compaction = { maxTokens: 200, keepLast: 1, model: summariser };
  const script = (request, call) => (call === 0 ? "Noted." : repeat(request));
  const server = await serveScript(script, { hooks: [mask(LABELLED)], compaction });
  const { threadId } = (await server.run({ input: `${TOLD} ${"and so on ".repeat(60)}` })).body;
  for (const input of ["and more ".repeat(40), "Again?"]) {
    expect((await server.run({ threadId, input })).body.output).toBe(`It is ${WORD}`);
  }
  expect(summariser.requests.length).toBeGreaterThan(0);
  expect(JSON.stringify(server.model.requests.at(-1))).not.toContain("code word");
  expect(JSON.stringify([summariser.requests, server.model.requests])).not.toContain(WORD);
});
