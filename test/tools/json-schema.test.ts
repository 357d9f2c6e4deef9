import { Ajv2020 } from "ajv/dist/2020.js";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import type { Json, JsonObject } from "../../src/schema/json.ts";
import { compileSchema } from "../../src/tools/json-schema.ts";

const check = async (schema: object, value: unknown) =>
  (await compileSchema(schema as JsonObject)).check(value as Json);
const fits = async (schema: object, value: unknown) => (await check(schema, value)).length === 0;
const TOO_COSTLY = [{ path: "", message: expect.stringContaining("too much work") }];

describe("compileSchema", () => {
  test("names each wrong field, and never quotes a value", async () => {
    const order = z.strictObject({ id: z.int(), lines: z.array(z.object({ kind: z.enum(["a", "b"]) })).nullable() });
    expect(await check(z.toJSONSchema(order), { id: "private", lines: [{ kind: "private" }, {}], more: 1 })).toEqual([
      { path: "id", message: "must be integer" },
      { path: "lines[0].kind", message: 'must be one of "a", "b"' },
      { path: "lines[1]", message: 'must have "kind"' },
      { path: "more", message: "is not allowed" },
    ]);
  });

  const Tree: z.ZodType = z.object({ children: z.array(z.lazy(() => Tree)) });
  describe.each(["draft-2020-12", "draft-7"] as const)("takes what zod writes for %s", (target) => {
    test.each<[z.ZodType, unknown, unknown]>([
      [z.email(), "a.b@example.com", "a..b@example.com"],
      [z.uuid(), crypto.randomUUID(), "1234"],
      [z.iso.datetime(), "2024-02-29T10:00:00Z", "2023-02-29T10:00:00Z"],
      [z.iso.time(), "10:00", "25:00"],
      [z.iso.duration(), "P1DT2H", "P1WT"],
      [z.hostname(), "example.com", `${"a.".repeat(130)}com`],
      [z.emoji(), "🎉", "a"],
      [z.ipv6(), "::1", ":::"],
      [z.base64(), "AAAA".repeat(50_000), "A"],
      [z.url(), "https://example.com/a?b", "no url"],
      [z.number().multipleOf(0.01), 19.99, 19.999],
      [z.tuple([z.string()], z.number()), ["a", 1], ["a", "b"]],
      [z.object({ tree: Tree }), { tree: { children: [{ children: [] }] } }, { tree: { children: [{}] } }],
    ])("%#", async (type, good, bad) => {
      const schema = z.toJSONSchema(type, { target });
      expect([await check(schema, good), await fits(schema, bad)]).toEqual([[], false]);
    });
  });

  test.each<[object, unknown, unknown]>([
    [{ allOf: [{ properties: { a: true } }], unevaluatedProperties: false }, { a: 1 }, { a: 1, b: 1 }],
    [{ anyOf: [{ prefixItems: [true] }, { prefixItems: [true, true] }], unevaluatedItems: false }, [1, 2], [1, 2, 3]],
    [{ contains: { const: 1 }, maxContains: 1 }, [1, 2], [1, 1]],
    [{ dependencies: { a: ["b"], b: { required: ["c"] } } }, { a: 1, b: 1, c: 1 }, { a: 1, b: 1 }],
    [{ $ref: "#n", $defs: { a: { $anchor: "n", type: "number" } } }, 1, "1"],
    [{ $id: "https://example.com/a", $ref: "b", $defs: { b: { $id: "b", type: "null" } } }, null, 1],
    [{ $ref: "#/x/a~1b%20c", x: { "a/b c": { type: "null" } } }, null, 1],
    [{ $dynamicAnchor: "n", type: "array", items: { $dynamicRef: "#n" } }, [[]], [1]],
    [{ required: ["constructor"] }, { constructor: 1 }, {}],
    [{ pattern: "^\\_$" }, "_", "a"],
    [{ pattern: "(?i)^é[a-c]\\.$" }, "ÉB.", "ÉD."],
    [{ pattern: "(?s)^a.\\_$" }, "a\n_", "A\n_"],
    [{ pattern: "^(?P<year>\\d{4})[(?P<]$" }, "2026P", "26P"],
    [{ pattern: "\\Aa\\\\Z\\Z" }, "a\\Z", "Aa\\ZZ"],
  ])("%j", async (schema, good, bad) => {
    expect([await check(schema, good), await fits(schema, bad)]).toEqual([[], false]);
  });

  test("agrees with Ajv", async () => {
    const key = fc.constantFrom("a", "b", "ab");
    const small = fc.nat(2);
    const { value, schema } = fc.letrec<{ value: unknown; schema: object }>((tie) => {
      const [sub, few] = [tie("schema"), { maxLength: 2, maxKeys: 2 }];
      const keyword = (names: string[], argument: fc.Arbitrary<unknown>) =>
        fc.tuple(fc.constantFrom(...names), argument).map(([name, given]) => ({ [name]: given }));
      return {
        value: fc.oneof(
          { maxDepth: 2 },
          small,
          key,
          fc.array(tie("value"), few),
          fc.dictionary(key, tie("value"), few),
        ),
        schema: fc.oneof(
          { maxDepth: 3 },
          fc.oneof(
            keyword(["type"], fc.constantFrom("integer", "string", "array", "object")),
            keyword(["minimum", "exclusiveMaximum", "maxLength", "minItems", "maxProperties"], small),
            keyword(["required", "enum"], fc.tuple(key)),
            keyword(["const"], tie("value")),
            fc.constant({ uniqueItems: true }),
          ),
          keyword(["not", "items", "additionalProperties", "propertyNames", "if", "then", "else"], sub),
          keyword(["allOf", "anyOf", "oneOf"], fc.tuple(sub, sub)),
          keyword(["properties", "patternProperties", "dependentSchemas"], fc.dictionary(key, sub, few)),
          fc.tuple(sub, sub, sub).map((parts) => Object.assign({}, ...parts)),
        ),
      };
    });
    const ajv = new Ajv2020({ strict: false });
    const agrees = fc.asyncProperty(schema, fc.array(value, { minLength: 10 }), async (drawn, values) => {
      const theirs = ajv.compile(structuredClone(drawn));
      for (const one of structuredClone(values)) expect(await fits(drawn, one)).toBe(theirs(one));
    });
    await fc.assert(agrees, { seed: 1, numRuns: 400 });
  });

  test("patterns agree with the native engine", async () => {
    const { pattern } = fc.letrec<{ pattern: string }>((tie) => ({
      pattern: fc.oneof(
        { maxDepth: 4 },
        fc.constantFrom("a", "b", ".", "[^a]", "\\s", "^", "$", "\\b", "\\B", "é", "😀", ""),
        fc.tuple(tie("pattern"), fc.constantFrom("", "", "|"), tie("pattern")).map((parts) => parts.join("")),
        fc.tuple(tie("pattern"), fc.constantFrom("*", "+", "?", "{2}", "{1,2}")).map(([p, n]) => `(?:${p})${n}`),
        fc.tuple(fc.constantFrom("=", "!", "<=", "<!"), tie("pattern")).map(([kind, p]) => `(?${kind}${p})`),
      ),
    }));
    const texts = fc.array(fc.string({ unit: fc.constantFrom(..."ab é😀"), maxLength: 5 }), { minLength: 8 });
    const agrees = fc.asyncProperty(pattern, texts, async (source, drawn) => {
      for (const text of drawn) expect(await fits({ pattern: source }, text)).toBe(new RegExp(source, "u").test(text));
    });
    await fc.assert(agrees, { seed: 1, numRuns: 1000 });
  });

  test("answers where backtracking or comparing pairs would never end", async () => {
    const text = `${"a".repeat(50_000)}!`;
    expect(await check({ pattern: "^(?=(a+)+$)(a|a)*$" }, text)).toMatchObject([
      { message: expect.stringMatching(/^must match/) },
    ]);
    expect(await check({ patternProperties: { "^(a+)+$": false } }, { [text]: 1 })).toEqual([]);
    expect(await check({ format: "url" }, `http://${text}`)).toEqual([]);
    const distinct = Array.from({ length: 50_000 }, (_, i) => ({ i }));
    expect([
      await fits({ uniqueItems: true }, distinct),
      await fits({ uniqueItems: true }, [...distinct, { i: 7 }]),
    ]).toEqual([true, false]);
  });

  test("applies a schema once, however many references lead to it", async () => {
    const twice = (i: number) => ({ anyOf: [{ $ref: `#/$defs/${i + 1}` }, { $ref: `#/$defs/${i + 1}` }] });
    const $defs = { ...Array.from({ length: 40 }, (_, i) => twice(i)), 40: { type: "string" } };
    expect(await check({ $defs, not: { $ref: "#/$defs/0" } }, 1)).toEqual([]);
    expect(await check({ $defs, $ref: "#/$defs/0" }, 1)).toMatchObject([
      { message: "must match one of the schemas in anyOf" },
    ]);
  });

  test("a shared schema that was only tried still gives its errors, and the keys that it covers", async () => {
    const shared = { $ref: "#/$defs/a" };
    const $defs = { a: { properties: { a: { type: "number" } } } };
    const schema = { $defs, allOf: [{ if: shared }, { ...shared, unevaluatedProperties: false }] };
    expect(await check(schema, { a: 1 })).toEqual([]);
    expect(await check(schema, { a: "1" })).toEqual([{ path: "a", message: "must be number" }]);
  });

  test("gives up on work that doubles with each level of the value, even under not", async () => {
    const inner = { items: { $ref: "#/$defs/list" } };
    const $defs = { list: { type: "array", anyOf: [inner, inner] } };
    const value = JSON.parse(`${"[".repeat(40)}1${"]".repeat(40)}`);
    expect(await check({ $defs, not: { $ref: "#/$defs/list" } }, value)).toEqual(TOO_COSTLY);
    expect(await check({ pattern: "(?:a?){20000}b" }, "a".repeat(20_000))).toEqual(TOO_COSTLY);
  });

  test("leaves out of a message, whole, what is too long to quote", async () => {
    const long = "x".repeat(3000);
    const properties = {
      few: { required: ["a", "b", long, "c"] },
      none: { required: [long] },
      one: { const: long },
      text: { pattern: long },
    };
    const value = { few: {}, none: {}, one: 1, text: "", [long]: 1 };
    expect(await check({ properties, additionalProperties: false }, value)).toEqual([
      { path: "few", message: 'must have "a", "b" and 2 more' },
      { path: "none", message: "must have every property that the schema requires" },
      { path: "one", message: "must be the value that the schema lists" },
      { path: "text", message: "must match the pattern that the schema gives" },
      { path: "…", message: "is not allowed" },
    ]);
  });

  test("a format is checked up to a length, and in a data URI past it", async () => {
    const data = "AA/+".repeat(200_000);
    expect(await check({ format: "uri" }, `data:image/png;base64,${data}`)).toEqual([]);
    expect(await fits({ format: "uri" }, `data:image png;base64,${data}`)).toBe(false);
    expect(await check({ not: { format: "uri" } }, `a:${data}`)).toEqual([
      { path: "", message: expect.stringContaining("longer than 524288 characters") },
    ]);
  });

  test.each(["uri", "uuid", "date-time"])("a long text that is no %s may fit another branch", async (format) => {
    const text = "word ".repeat(120_000);
    expect(await check({ anyOf: [{ format }, { type: "string" }] }, text)).toEqual([]);
    expect(await check({ format }, text)).toEqual([{ path: "", message: `must have the format ${format}` }]);
  });

  test.each<[object, RegExp]>([
    [{ properties: { a: { type: "text" } } }, /at properties\.a\.type/],
    [{ required: "a" }, /at required/],
    [{ required: ["a", 1] }, /at required: Invalid input: expected string, received number/],
    [{ dependentRequired: { a: [], b: [null] } }, /at dependentRequired: Invalid input: expected string/],
    [{ items: 1 }, /at items: Must be an object/],
    [{ $ref: "https://example.com/schema" }, /no schema is ever fetched/],
    [{ anyOf: [{ $ref: "#" }] }, /circular/],
    [{ pattern: "(" }, /not a valid regular expression/],
    [{ pattern: "(a)\\1" }, /backreference/],
    [{ patternProperties: { "(a{999}){999}": true } }, /repeat counts/],
    [{ description: "x".repeat(300_000) }, /longer than/],
    [JSON.parse(`${'{"not":'.repeat(70)}{}${"}".repeat(70)}`), /levels deep/],
  ])("refuses a bad schema (%#)", async (schema, message) => {
    await expect(check(schema, null)).rejects.toThrow(message);
  });

  const TWICE = { pattern: "^(a)\\1$" };
  test.each<[object, unknown, unknown]>([
    [{ type: "string", ...TWICE }, "aa", 1],
    [{ pattern: "^[[:alpha:]]+$", maxLength: 2 }, "ab", "abc"],
    [{ pattern: "^[\\p{L}\\_]+$", maxLength: 2 }, "é", "abc"],
    [{ not: TWICE }, "b", 1],
    [{ oneOf: [TWICE, { pattern: "(?x) b" }] }, "aa", 1],
    [{ if: TWICE, else: true, ...JSON.parse('{"then":false}') }, "b", 1],
    [{ contains: TWICE, maxContains: 1 }, ["aa", "b"], []],
    [{ allOf: [{ $ref: "#/$defs/a" }], not: { not: { not: { $ref: "#/$defs/a" } } }, $defs: { a: TWICE } }, "b", 1],
    [{ patternProperties: { "(a)\\1": false, b: false }, additionalProperties: false }, { c: 1 }, { b: 1 }],
  ])(
    "a pattern that is skipped never counts against a value, and the rest is checked (%#)",
    async (schema, good, bad) => {
      const { check } = await compileSchema(schema as JsonObject, { skipPatterns: true });
      expect(await check(good as Json)).toEqual([]);
      expect(await check(bad as Json)).not.toEqual([]);
      await expect(compileSchema(schema as JsonObject)).rejects.toThrow("The pattern");
    },
  );

  test("an equal schema is compiled once", async () => {
    expect(await compileSchema({ type: "null" })).toBe(await compileSchema({ type: "null" }));
  });
});
