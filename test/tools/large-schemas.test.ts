// @isolate: it replaces the clock.
import { demoModel, type JsonObject, type ModelRequest, openaiCompatible, tool } from "hookline";
import { mcpTools } from "hookline/mcp";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { compileSchema } from "../../src/tools/json-schema.ts";
import { ADAPTERS, strictProvider } from "../models/strict.ts";
import { collect, TOOL } from "../models/support.ts";
import { serveScript } from "../support/app.ts";
import { calling, spyTool } from "../support/tools.ts";

const times = <T>(length: number, make: (i: number) => T) => Array.from({ length }, (_, i) => make(i));
const keyed = <T>(length: number, value: T) => Object.fromEntries(times(length, (i) => [`k${i}`, value]));
const nested = <T>(depth: number, wrap: (inner: T) => T, leaf: T): T =>
  depth ? wrap(nested(depth - 1, wrap, leaf)) : leaf;

/** Counts turns of the event loop, under a clock by which every slice has used up its time. */
function countTurns(): () => number {
  let [turns, now] = [0, performance.now()];
  const clock = vi.spyOn(performance, "now").mockImplementation(() => (now += 10));
  const tick = () => {
    turns++;
    next = setImmediate(tick);
  };
  let next = setImmediate(tick);
  onTestFinished(() => {
    clock.mockRestore();
    clearImmediate(next);
  });
  return () => turns;
}

describe("other requests get their turns", () => {
  test.each<[string, object]>([
    ["subschemas", { properties: keyed(2000, {}) }],
    ["patterns", { allOf: times(30, (i) => ({ pattern: `a${i}` })) }],
  ])("while a schema with many %s is read", async (_, schema) => {
    const turns = countTurns();
    await compileSchema(schema as JsonObject);
    expect(turns()).toBeGreaterThan(20);
  });

  test.each<[string, object, unknown]>([
    ["many branches", { items: { allOf: times(500, () => ({})) } }, times(100, () => 1)],
    ["a long text", { pattern: "^a*$" }, "a".repeat(200_000)],
    ["a lookahead", { pattern: "^(?=(a?){300}$)" }, "a".repeat(300)],
    ["long items to compare", { uniqueItems: true }, [times(1000, () => "a".repeat(1000))]],
    ["many keys", { patternProperties: keyed(30, true) }, keyed(1000, 1)],
  ])("while a valid value is checked, with %s", async (_, schema, value) => {
    const { check } = await compileSchema(schema as JsonObject);
    const turns = countTurns();
    expect(await check(value as JsonObject)).toEqual([]);
    expect(turns()).toBeGreaterThan(10);
  });

  test("while an MCP tool's arguments are checked, which a user's own parse still does at once", async () => {
    const { pair } = await mcpTools({
      command: process.execPath,
      args: ["test/tools/mcp-server.ts"],
      include: ["pair"],
    });
    onTestFinished(() => pair!.close!() as Promise<void>);
    const input = { pair: ["a", "b"], more: times(50_000, () => 1) };
    const turns = countTurns();
    const { error } = await pair!.input.safeParseAsync(input);
    expect([error?.issues.length, turns() > 10]).toEqual([1, true]);
    expect(pair!.input.safeParse(input).error?.issues).toEqual(error?.issues);
  });

  test("between the calls of a step", async () => {
    const seen: number[] = [];
    const input = z.object({}).refine(() => seen.push(turns()));
    const own = tool({ description: "", input, run: () => null });
    const server = await serveScript([calling(times(10, () => "own")), "ok"], { tools: { own } });
    const turns = countTurns();
    await server.run();
    expect(new Set(seen).size).toBe(10);
  });

  test.each(Object.entries(ADAPTERS))("between the tools that are fitted for %s", async (_, create) => {
    const { baseUrl } = await strictProvider();
    const seen: number[] = [];
    const tools = times(10, (i) => ({
      ...TOOL,
      name: `t${i}`,
      parameters: {
        get type() {
          seen[i] = turns();
          return "object";
        },
      },
    }));
    const turns = countTurns();
    await collect(create(baseUrl), { tools });
    expect(new Set(seen).size).toBe(10);
  });
});

test("the checks of a run's calls have a limit together, past which a simple call still passes", async () => {
  // A format is charged by the length of the text, though this one refuses it at once.
  const parameters = { properties: { v: { anyOf: [...times(100, () => ({ format: "uuid" })), true] } } };
  const calls = [...times(300, () => ({ v: "a".repeat(10_000) })), {}].map((input) => ({ name: "t", input }));
  const server = await serveScript([{ calls }], { accepts: ["tools"] });
  const { body } = await server.run({ tools: [{ name: "t", parameters }] });
  const refused = body.items.filter(({ type }) => type === "tool_result");
  expect(refused).toMatchObject(times(50, () => ({ output: expect.stringContaining("takes too much work") })));
  expect(body.toolRequests.at(-1).input).toEqual({});
});

describe("a large call to a tool with a zod schema", () => {
  async function call(type: z.ZodType, v: unknown) {
    const run = vi.fn((_: { v: unknown }) => "ran");
    const own = tool({ description: "", input: z.object({ v: type }), parameters: {}, run });
    const server = await serveScript([calling("own", { v }), "ok"], { tools: { own } });
    const { body } = await server.run();
    return { input: run.mock.calls[0]?.[0].v, output: body.items.find(({ type }) => type === "tool_result").output };
  }
  const list = times(5000, (i) => i);
  const doubled = z.number().transform((n) => 2 * n);

  test.each<[string, z.ZodType, unknown]>([
    ["an array", z.array(doubled).optional(), list],
    ["a record", z.record(z.string().toUpperCase(), doubled), keyed(5000, 1)],
    ["a record of arrays", z.record(z.string(), z.array(doubled)), { a: list, b: [1] }],
    ["a pipe", z.array(doubled).transform((all) => all.length), list],
    [
      "a tagged pipe",
      z.discriminatedUnion("tag", [z.object({ tag: z.literal(1), all: z.array(doubled) }).transform(({ all }) => all)]),
      { tag: 1, all: list },
    ],
    ["an async check", z.array(doubled.refine(async (n) => n >= 0)), list],
    ["a union", z.union([z.array(doubled), z.array(z.number().transform(() => JSON.parse("")))]), list],
  ])("gets what zod makes of %s", async (_, type, value) => {
    expect((await call(type, value)).input).toEqual(await type.parseAsync(value));
  });

  test.each<[string, z.ZodType, unknown]>([
    ["an array", z.array(z.number()).refine(async () => false, "No"), list],
    ["an element", z.array(z.number().refine(async (n) => n < 4999, "No")), list],
    ["a record", z.record(z.string(), z.number()).refine(() => false, "No"), keyed(5000, 1)],
    ["a record of anything", z.record(z.string(), z.unknown()).refine(() => false, "No"), keyed(5000, 1)],
    ["a lazy schema", z.lazy(() => z.array(z.number())).refine(() => false, "No"), list],
    ["an object", z.object({ list: z.array(z.number()) }).refine(() => false, "No"), { list }],
    [
      "a union",
      z
        .union([z.null(), z.array(z.number())])
        .optional()
        .refine(() => false, "No"),
      list,
    ],
    [
      "a pipe",
      z
        .array(z.number())
        .transform(String)
        .refine(() => false, "No"),
      list,
    ],
    ["a loose object", z.looseObject({}).refine((all) => !("k9" in all), "No"), keyed(5000, 1)],
  ])("is refused by a check on %s", async (_, type, value) => {
    expect(await call(type, value)).toEqual({ output: expect.stringMatching(/^Invalid input: v\S*: No$/) });
  });

  test("reaches a hook frozen, but for an array that is too long for that", async () => {
    const beforeTool = vi.fn();
    const script = [calling("own", { long: times(100_001, (i) => (i ? 0 : {})), list }), "ok"];
    await (
      await serveScript(script, { tools: { own: spyTool(() => null) }, hooks: [{ name: "see", beforeTool }] })
    ).run();
    const { input } = beforeTool.mock.calls[0]![0];
    expect([input, input.list, input.long[0], input.long].map(Object.isFrozen)).toEqual([true, true, true, false]);
  });

  test.each<[z.ZodType, unknown]>([
    [z.array(z.string()), list],
    [z.record(z.string(), z.string()), keyed(5000, 1)],
  ])("is told its first twenty mistakes (%#)", async (type, value) => {
    expect((await call(type, value)).output.split("; ")).toHaveLength(20);
  });
});

describe("what a provider is sent", () => {
  async function sent(request: Partial<ModelRequest>) {
    const { baseUrl, last } = await strictProvider();
    await collect(openaiCompatible({ baseUrl, model: "m" }), request);
    return last();
  }
  const fitted = async (parameters: JsonObject) =>
    (await sent({ tools: [{ ...TOOL, parameters }] })).tools[0].function.parameters;
  const ref = { $ref: "#/$defs/a" };

  test.each(["anyOf", "allOf"])("reads once what the branches of %s share", async (keyword) => {
    let reads = 0;
    const name = { toJSON: () => `read ${++reads}` };
    const a = { properties: { k0: { title: name } }, required: Object.keys(keyed(10_000, 1)) };
    const schema = await fitted({ [keyword]: times(240, () => ref), $defs: { a } } as unknown as JsonObject);
    expect([Object.keys(schema.properties), schema.required]).toEqual([["k0"], a.required]);
    expect(reads).toBeLessThan(10);
  });

  test.each<[string, JsonObject]>([
    [
      "many long lists of names",
      {
        anyOf: times(200, (i) => ({ ...ref, required: [`x${i}`] })),
        $defs: { a: { required: Object.keys(keyed(5000, 1)) } },
      },
    ],
    [
      "parts that hold one another",
      {
        allOf: times(20, (i) => ({ $ref: `#/$defs/a${"/properties/a".repeat(i)}` })),
        $defs: { a: nested<JsonObject>(20, (a) => ({ properties: { a } }), { title: "x".repeat(10_000) }) },
      },
    ],
  ])("is wrapped if flattening would merge %s", async (_, parameters) => {
    expect((await fitted(parameters)).required).toEqual(["wrapped_value"]);
  });

  test("quotes once what it cannot enforce, however deep that nests", async () => {
    const not = nested<JsonObject>(12, (not) => ({ type: "string", not }), { const: "a" });
    const schema = { type: "object", properties: { a: { type: "string", not } }, required: ["a"] };
    const { json_schema: format } = (await sent({ output: { schema } })).response_format;
    expect(format.schema.properties.a).toEqual({ type: "string", description: JSON.stringify({ not }) });
  });
});

describe("the demo model", () => {
  const model = demoModel({ delayMs: 0 });

  test.each<[string, JsonObject]>([
    ["a long constant", { const: "x".repeat(50_000) }],
    ["a long name", { type: "object", required: ["x".repeat(50_000)] }],
  ])("does not repeat %s without end", async (_, items) => {
    const { text } = await collect(model, { output: { schema: { type: "array", minItems: 100, items } } });
    expect(text.length).toBeLessThan(1_200_000);
  });

  test("reads a long message in slices", async () => {
    const tools = [{ ...TOOL, parameters: { properties: { id: { type: "number" } }, required: ["id"] } }];
    const messages = [{ role: "user" as const, content: `${"a: b, ".repeat(20_000)}${TOOL.name} id: 7` }];
    const turns = countTurns();
    expect((await collect(model, { tools, messages })).calls).toEqual([[TOOL.name, '{"id":7}']]);
    expect(turns()).toBeGreaterThan(40);
  });
});
