import Ajv from "ajv/dist/2020.js";
import fc from "fast-check";
import { demoModel, type JsonObject, type ModelRequest, openaiCompatible, tool } from "hookline";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serve as serveApp } from "../support/app.ts";
import { chunk, frame } from "../support/upstream.ts";
import { ADAPTERS, strictProvider } from "./strict.ts";
import { collect, cutBytes, replay, TOOL } from "./support.ts";

const schemaOf = (type: z.ZodType) => z.toJSONSchema(type, { io: "input" }) as JsonObject;
// A schema may have any `$id`, so each gets an Ajv of its own. Compiling the meta-schema for each would be slow.
const meta = new Ajv({ strict: false, logger: false });
const fits = (schema: object, value: unknown) =>
  meta.validateSchema(schema, true) &&
  new Ajv({ strict: false, logger: false, validateSchema: false, meta: false }).validate(schema, value);
const HALF = "Done 🎉".slice(0, 6);
const file = (mediaType: string, text: string, name?: string) => ({
  mediaType,
  name,
  data: Buffer.from(text).toString("base64"),
});
const [IMAGE, PDF] = [file("image/png", "an image"), file("application/pdf", "%PDF a document", "a.pdf")];

const Action = z.discriminatedUnion("do", [
  z.object({ do: z.literal("add"), n: z.number().min(1) }),
  z.object({ do: z.literal("say"), text: z.string() }),
]);
const Tree: z.ZodType = z.array(z.union([z.number(), z.lazy(() => Tree)]));

const text = fc.constantFrom("", " ", "a", HALF, "\\ud83c");
const callId = fc.constantFrom("c1", "c2", "functions.t:0", "x".repeat(70));
const files = fc.subarray([IMAGE, file("text/plain", "note"), file("image/bmp", "old")]);
const message = fc.oneof(
  fc.record({ role: fc.constant("user"), content: text, files }),
  fc.record({
    role: fc.constant("assistant"),
    content: text,
    toolCalls: fc.array(
      fc.record({ callId, name: fc.constantFrom("t", "", "a.b"), input: fc.constantFrom({ [HALF]: HALF }, HALF) }),
      { maxLength: 3 },
    ),
  }),
  fc.record({
    role: fc.constant("tool"),
    callId,
    name: fc.constant("t"),
    status: fc.constantFrom("ok", "error"),
    output: fc.constantFrom(HALF, { HALF }, ""),
    files,
  }),
);

describe.each(Object.entries(ADAPTERS))("%s", (name, create) => {
  test("any history is accepted", async () => {
    const { baseUrl } = await strictProvider();
    const model = create(baseUrl);
    const tools = [{ ...TOOL, description: HALF }];
    const property = fc.asyncProperty(fc.array(message, { maxLength: 8 }), async (messages) => {
      const { error } = await collect(model, {
        instructions: HALF,
        tools,
        messages: messages as ModelRequest["messages"],
      });
      expect(error?.message).toBeUndefined();
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });

  test("a thread goes on after maxSteps and half a surrogate pair", async () => {
    const { baseUrl, faults, last } = await strictProvider((_, i) =>
      i < 2 ? { call: "t", json: "{}" } : { text: "ok" },
    );
    const t = tool({ description: "A tool", input: z.object({}), run: () => HALF });
    const { run } = await serveApp({ agents: { main: { model: create(baseUrl), tools: { t }, maxSteps: 2 } } });
    await run({ threadId: "a" });
    expect([(await run({ threadId: "a" })).body.output, faults]).toEqual(["ok", []]);
    expect(JSON.stringify(last())).toContain("Done \uFFFD");
  });

  test.each<[string, JsonObject, unknown]>([
    ["a union", schemaOf(Action), { do: "say", text: "x" }],
    [
      "an intersection",
      { allOf: [schemaOf(z.object({ a: z.number() })), { $ref: "#/$defs/b" }], $defs: { b: { required: ["b"] } } },
      { a: 1, b: 2 },
    ],
    ["an empty schema", {}, {}],
    [
      "an old draft",
      { properties: { pair: { type: "array", items: [{ type: "number", required: true }] }, any: { type: "array" } } },
      { pair: [1] },
    ],
    ["a string", { type: "string" }, "a}"],
    ["a recursive list", schemaOf(Tree), [1, [2]]],
  ])("a tool whose input is %s can be called", async (_, parameters, input) => {
    const { baseUrl } = await strictProvider(({ tools: [sent] }) => {
      const schema = sent.input_schema ?? sent.parameters ?? sent.function.parameters;
      const value = [input, { [schema.required?.[0]]: input }].find((value) => fits(schema, value));
      return { call: "t", json: JSON.stringify(value) };
    });
    const { calls, error } = await collect(create(baseUrl), { tools: [{ ...TOOL, parameters }] });
    expect([error?.message, calls]).toEqual([undefined, [["t", JSON.stringify(input)]]]);
  });

  test.each<[string, z.ZodType, unknown, boolean]>([
    ["an object", z.object({ n: z.number().min(1), link: z.url() }), { n: 1, link: "a:b" }, true],
    ["an object with an optional key", z.object({ n: z.number().optional() }), {}, true],
    ["a union", Action, { do: "add", n: 2 }, true],
    ["a list", z.array(z.object({ a: z.string() })), [{ a: "}" }], true],
    ["a map", z.record(z.string(), z.number()), { any: 1 }, !name.includes("anthropic")],
  ])("typed output that is %s is asked for beside tools", async (_, type, value, native) => {
    const formatOf = (body) =>
      (body.response_format?.json_schema ?? body.text?.format ?? body.output_config?.format)?.schema;
    const { baseUrl, last } = await strictProvider((body) => {
      const schema = formatOf(body) ?? {};
      return {
        text: JSON.stringify(
          [value, { [schema.required?.[0]]: value }].find((value) => fits(schema, value)),
          null,
          1,
        ),
      };
    });
    const { text, error } = await collect(create(baseUrl), { tools: [TOOL], output: { schema: schemaOf(type) } });
    expect(error?.message).toBeUndefined();
    expect([JSON.parse(text), last().tools.length, Boolean(formatOf(last()))]).toEqual([value, 1, native]);
    if (!native) expect(JSON.stringify(last().system)).toContain("JSON Schema");
  });

  test("images and PDFs are attached, and text files are inlined", async () => {
    const { baseUrl, last } = await strictProvider();
    const model = create(baseUrl);
    const shot = file("image/jpeg", "a screenshot");
    const { error } = await collect(model, {
      messages: [
        { role: "user", content: "Read", files: [IMAGE, PDF, file("text/csv", "é,1", "a.csv")] },
        { role: "assistant", content: "", toolCalls: [{ callId: "c", name: "t", input: {} }] },
        { role: "tool", callId: "c", name: "t", status: "ok", output: "taken", files: [shot] },
      ],
    });
    expect(error).toBeUndefined();
    const sent = JSON.stringify(last());
    const attached = ({ mediaType, data }) =>
      name.includes("anthropic")
        ? `"media_type":"${mediaType}","data":"${data}"`
        : `"data:${mediaType};base64,${data}"`;
    for (const each of [IMAGE, PDF, shot]) expect(sent).toContain(attached(each));
    expect(sent).toMatch(/a\.csv.*\\né,1/);
    expect(["image/png", "text/csv", "image/bmp", "audio/wav"].map((type) => model.takesFile?.(type))).toEqual([
      true,
      true,
      false,
      false,
    ]);
  });

  test("the tool choice, the effort and one call at a time are sent in the provider's words", async () => {
    const { baseUrl, last, faults } = await strictProvider();
    const settings = { reasoningEffort: "low", parallelToolCalls: false };
    await collect(create(baseUrl), { toolChoice: "none", settings });
    await collect(create(baseUrl), { tools: [TOOL], toolChoice: { name: "t" }, settings });
    expect(faults).toEqual([]);
    expect(last()).toMatchObject(
      name.includes("anthropic")
        ? {
            tool_choice: { type: "tool", name: "t", disable_parallel_tool_use: true },
            output_config: { effort: "low" },
          }
        : name === "openaiResponses"
          ? { tool_choice: { type: "function", name: "t" }, parallel_tool_calls: false, reasoning: { effort: "low" } }
          : {
              tool_choice: { type: "function", function: { name: "t" } },
              parallel_tool_calls: false,
              reasoning_effort: "low",
            },
    );
  });
});

test("a wrapped answer is unwrapped however it is cut, and a bare one is left", async () => {
  const output = { schema: { type: "array" } };
  const property = fc.asyncProperty(
    fc.jsonValue(),
    fc.boolean(),
    fc.integer({ min: 1, max: 30 }),
    async (value, wrapped, size) => {
      const json = `${JSON.stringify(wrapped ? { wrapped_value: value } : value, null, size % 2)}\n`;
      const deltas = json.match(new RegExp(`.{1,${size}}`, "gs"))!.map((content) => chunk({ content }));
      const fetch = replay(cutBytes([...deltas, "[DONE]"].map(frame).join(""), [4096]));
      const { text } = await collect(openaiCompatible({ baseUrl: "http://127.0.0.1:1", model: "m", fetch }), {
        output,
      });
      expect(JSON.stringify(JSON.parse(text))).toBe(JSON.stringify(value));
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

describe("the demo model", () => {
  const model = demoModel({ delayMs: 0 });

  test.each([
    Action,
    Tree,
    z.object({ to: z.email(), on: z.iso.date(), n: z.int().gt(10).multipleOf(5), p: z.number().gt(0).lt(1) }),
    z.object({ tags: z.array(z.string().min(9)).min(2), pair: z.tuple([z.boolean(), z.null()]), kind: z.enum(["a"]) }),
  ])("gives typed output that fits (%#)", async (type) => {
    const { text } = await collect(model, { output: { schema: schemaOf(type) } });
    expect(type.safeParse(JSON.parse(text)).error).toBeUndefined();
  });

  test("honours the tool choice, and names attached files", async () => {
    const tools = [TOOL, { ...TOOL, name: "act", parameters: schemaOf(z.object({ n: z.int().min(3) })) }];
    expect((await collect(model, { tools, toolChoice: { name: "act" } })).calls).toEqual([["act", '{"n":3}']]);
    const messages = [{ role: "user" as const, content: "", files: [PDF] }];
    expect(await collect(model, { tools, toolChoice: "none", messages })).toMatchObject({
      calls: [],
      text: expect.stringContaining("a.pdf"),
    });
  });
});
