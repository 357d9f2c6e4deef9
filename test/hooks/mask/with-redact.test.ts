import { join } from "node:path";
import { agentTool, type Hook, mask, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel, testRun } from "hookline/testing";
import { describe, expect, test } from "vitest";
import { bytesIn, scratch, serve, serveScript } from "../../support/app.ts";
import { calling, PATIENT, spyTool } from "../../support/tools.ts";
import { cuts, KEY_LINES, LABELLED, PASSWORD, placeholdersIn, SPELL } from "./support.ts";

const lookup = () => spyTool(() => ({ password: PASSWORD }));
const first = (request) => placeholdersIn(request)[0];

describe.each([
  ["mask, then redact", () => [mask(), redact()]],
  ["redact, then mask", () => [redact(), mask()]],
])("with %s, a restored password with no label", (_, hooks) => {
  /** Serves from SQLite, and gives all that clients can read and the store has. */
  async function start(agents) {
    const folder = scratch();
    const auth = () => ({ tenant: "shop", user: "ann", role: "admin" });
    const server = await serve({ agents, auth, store: sqliteStore(join(folder, "runs.db")) });
    const everything = async (threadId: string) => {
      const exported = await (await server.request("GET", "/v1/users/ann/export")).text();
      expect(exported).toContain(threadId);
      return JSON.stringify([exported, server.logs, bytesIn(folder)]);
    };
    return { server, everything };
  }

  test.each(["stream", "run"])("is in no answer, call, result, export or store, by %s", async (how) => {
    const use = spyTool(({ word }) => ({ said: `got ${word}`, raw: JSON.stringify({ word }) }));
    const model = scriptedModel((request, step) => {
      if (step === 0) return calling("lookup");
      const text = [...`It is ${first(request)}.`];
      return step === 1 ? { reasoning: text, text, ...calling("use", { word: first(request) }) } : text;
    });
    const { server, everything } = await start({ main: { model, hooks: hooks(), tools: { lookup: lookup(), use } } });
    const response = await server[how]();
    const [{ id, threadId, output }] = (await server.get("/v1/runs")).data;
    const { items } = await server.get(`/v1/runs/${id}`);
    expect(use.run.mock.calls[0][0]).toEqual({ word: PASSWORD });
    expect(output).toBe("It is [REDACTED].");
    expect(items).toContainEqual(expect.objectContaining({ type: "tool_call", input: { word: "[REDACTED]" } }));
    expect(items.at(-2).output).toEqual({ said: "got [REDACTED]", raw: '{"word":"[REDACTED]"}' });
    expect(JSON.stringify([response, model.requests]) + (await everything(threadId))).not.toContain(PASSWORD);
  });

  test("is in no summary", async () => {
    const summariser = scriptedModel((request) => `The password is kept: ${first(request)}`);
    const model = scriptedModel((_, step) => (step === 0 ? calling("lookup") : "Noted."));
    const agent = { model, hooks: hooks(), tools: { lookup: lookup() } };
    const compaction = { maxTokens: 200, keepLast: 1, model: summariser };
    const { server, everything } = await start({ main: { ...agent, compaction } });
    // A summary is made from published text, which has the password only if a person wrote it with no label.
    for (const input of ["Look", `Keep ${PASSWORD}`, "and so on ".repeat(100)])
      await server.run({ threadId: "t", input });
    expect(await everything("t")).toContain("The password is kept: [REDACTED]");
    expect(await everything("t")).not.toContain(`kept: ${PASSWORD}`);
  });

  test("is not shown by a sub-agent that was told it, nor by the parent of one that found it", async () => {
    for (const finder of ["main", "helper"]) {
      const steps = (name: string) => [
        ...(name === finder ? [() => calling("lookup")] : []),
        ...(name === "main" ? [(request) => calling("ask", { input: `See ${first(request)}` })] : []),
        (request) => `It is ${first(request)}.`,
      ];
      const model = (name: string) => scriptedModel((request, step) => steps(name)[step](request));
      const ask = agentTool({ agent: "helper", description: "" });
      const { server, everything } = await start({
        main: { model: model("main"), hooks: hooks(), tools: { lookup: lookup(), ask } },
        helper: { model: model("helper"), internal: true, tools: { lookup: lookup() } },
      });
      const { threadId, items } = (await server.run()).body;
      expect(JSON.stringify(items.findLast(({ type }) => type === "tool_result").output)).toContain(
        "It is [REDACTED].",
      );
      expect(await everything(threadId)).not.toContain(PASSWORD);
    }
  });

  test("is not shown after a pause, by the approved tool", async () => {
    const use = spyTool(({ word }) => `got ${word}`);
    const model = scriptedModel(
      (request, step) => [calling("lookup"), calling("use", { word: first(request) })][step] ?? ".",
    );
    const careful = { name: "careful", match: "use", beforeTool: () => ({ ask: "Sure?" }) };
    const { server, everything } = await start({
      main: { model, hooks: [...hooks(), careful], tools: { lookup: lookup(), use } },
    });
    const { id, threadId, approvals } = (await server.run()).body;
    await server.decide(id, approvals[0].approvalId);
    await expect.poll(() => server.get(`/v1/runs/${id}`), PATIENT).toMatchObject({ status: "completed" });
    expect(use.run.mock.calls[0][0]).toEqual({ word: PASSWORD });
    expect(await everything(threadId)).toContain("got [REDACTED]");
    expect(await everything(threadId)).not.toContain(PASSWORD);
  });

  test("is not shown in a later turn, where only the thread's memory knows it", async () => {
    const script = (request, step) => [calling("lookup"), "Noted."][step] ?? `It is ${first(request)}.`;
    const server = await serveScript(script, { hooks: hooks(), tools: { lookup: lookup() } });
    const { threadId } = (await server.run()).body;
    expect((await server.run({ threadId, input: `Is it ${PASSWORD}?` })).body.output).toBe("It is [REDACTED].");
  });

  test("is not shown as one line of a key, or in an escaped spelling", async () => {
    const script = (request) => {
      const placeholders = placeholdersIn(request);
      return `${placeholders[2]} ${SPELL.url(placeholders[2])} ${SPELL.html(placeholders.at(-1))}`;
    };
    const input = `${KEY_LINES.join("\n")}\npassword = "${PASSWORD}&"`;
    expect((await testRun({ hooks: hooks() }, script, { input })).text).toBe("[REDACTED] [REDACTED] [REDACTED]");
  });
});

describe("redact replaces a restored value only if it has a rule that found it", () => {
  const OTHER = /never/;
  const named = { name: "word", pattern: LABELLED.patterns[0] };
  const answer = async (masking, redacting, ...inputs: string[]) => {
    const hooks = [mask(masking), redact({ ...redacting, replacement: (rule) => `[${rule}]` })];
    const server = await serveScript(({ messages }) => SPELL.url(first(messages.at(-1))), { hooks });
    const outputs = [];
    for (const input of inputs) outputs.push((await server.run({ threadId: "t", input })).body.output);
    return outputs;
  };

  test.each([
    ["the same pattern in another place", LABELLED, { patterns: [OTHER, ...LABELLED.patterns] }, "[patterns[1]]"],
    ["another pattern in the same place", LABELLED, { patterns: [OTHER] }, "sword%26fish"],
    ["the same named rule", { patterns: [named] }, { patterns: [named] }, "[word]"],
    ["the same value in another place", { values: ["sword&fish"] }, { values: ["x1", "sword&fish"] }, "[values[1]]"],
    ["the same value, from a function", { values: () => ["sword&fish"] }, { values: ["sword&fish"] }, "[values[0]]"],
    ["another value in the same place", { values: ["sword&fish"] }, { values: ["x1"] }, "sword%26fish"],
  ])("%s, in this turn and the next", async (_, masking, redacting, expected) => {
    const outputs = await answer(masking, redacting, "code word: sword&fish", "Is it sword%26fish?");
    expect(outputs).toEqual([expected, expected]);
  });

  test("so an address is shown, unless it was also found as a password", async () => {
    const inputs = ["ada@example.com", 'password: "ada@example.com"', "ada@example.com"];
    expect(await answer({}, {}, ...inputs)).toEqual(["ada%40example.com", "[secret]", "[secret]"]);
  });
});

describe("an input that redact has already read is still masked", () => {
  test.each([
    ["where redact found something", {}, `password: "${PASSWORD}"`, PASSWORD],
    ["by the presets that redact lacks", {}, "Write to ada@example.com", "ada@example.com"],
    ["when redact has no preset", { patterns: [/never/] }, `password: "${PASSWORD}"`, PASSWORD],
    // A candidate that outgrows mask's limit counts as a match, though it is within redact's and comes to nothing.
    ["when redact holds more than mask does", { maxHold: 50_000 }, `eyJ${"Ab3".repeat(6000)} end`, "Ab3Ab3"],
    ["far into a long text", {}, `${"word ".repeat(2000)}password: "${PASSWORD}"`, PASSWORD],
  ])("%s", async (_, redacting, input, value) => {
    const { requests } = await testRun({ hooks: [redact(redacting), mask()] }, () => "ok", { input });
    expect(placeholdersIn(requests)).toHaveLength(1);
    expect(JSON.stringify(requests)).not.toContain(value);
  });
});

describe("an entry of ctx.secrets", () => {
  /** Adds each of `values` just before the delta at `at`, when the filter is already open. */
  const telling = (values: string[], at: number): Hook => ({
    name: "telling",
    async *aroundModel(request, next, ctx) {
      let count = 0;
      for await (const batch of next(request)) {
        if (count++ === at) for (const value of values) ctx.secrets.add(value, "secret");
        yield batch;
      }
    },
  });
  const guard = () => redact({ presets: ["secrets"], patterns: [/fish-\d+/], replacement: (rule) => `[${rule}]` });

  test.each([
    ["a swordfish, swordfishes and a swordfis", "a [secret], [secret] and a swordfis"],
    ["swordfish-12 fish-12345678 sword", "[secret] [patterns[0]] [secret]"],
    ["fish-1 2 3 4 go", "[patterns[0]] go"],
    ["swords password sword.", "swords password [secret]."],
    [String.raw`{"a":"q\"uote\n"}`, String.raw`{"a":"[secret]\n"}`],
  ])("is replaced however the text is cut, and joined with what overlaps it: %s", async (text, expected) => {
    const values = ["swordfishes", "swordfish", "sword", "345678", "1 2 3 4", 'q"uote'];
    for (const deltas of cuts(text)) {
      expect((await testRun({ hooks: [telling(values, 1), guard()] }, [["So ", ...deltas]])).text).toBe(
        `So ${expected}`,
      );
    }
  });

  test("is replaced if it is added while its start is still held", async () => {
    const { text } = await testRun({ hooks: [telling(["fish-cake"], 1), guard()] }, [["A fish-", "cake."]]);
    expect(text).toBe("A [secret].");
  });
});

test("values that were read from a file with a byte order mark and CRLF are found", async () => {
  const values = ["\ufeffACME-123456\r", "ACME-654321\r\n"];
  const input = "ACME-123456 and ACME-654321.";
  for (const given of [values, () => values]) {
    const { requests } = await testRun({ hooks: [mask({ values: given })] }, ["ok"], { input });
    expect(requests[0].messages[0].content).not.toContain("ACME");
  }
  expect((await testRun({ hooks: [redact({ values })] }, [input])).text).toBe("[REDACTED] and [REDACTED].");
});

test("an allow that was made of an unset variable is refused", () => {
  const patterns = [{ name: "id", pattern: /ID-\d+/, allow: new RegExp(process.env.NOT_SET) }];
  for (const hook of [mask, redact]) expect(() => hook({ patterns })).toThrow("allows everything");
});
