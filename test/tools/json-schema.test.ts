import { Ajv2020 } from "ajv/dist/2020.js";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import type { Json, JsonObject } from "../../src/schema/json.ts";
import { compileSchema } from "../../src/tools/json-schema.ts";

const check = (schema: object, value: unknown) => compileSchema(schema as JsonObject)(value as Json);
const fits = (schema: object, value: unknown) => check(schema, value).length === 0;
const TOO_COSTLY = [{ path: "", message: expect.stringContaining("too much work") }];

describe("compileSchema", () => {
  test("names each wrong field, and never quotes a value", () => {
    const order = z.strictObject({ id: z.int(), lines: z.array(z.object({ kind: z.enum(["a", "b"]) })).nullable() });
    expect(check(z.toJSONSchema(order), { id: "private", lines: [{ kind: "private" }, {}], more: 1 })).toEqual([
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
    ])("%#", (type, good, bad) => {
      const schema = z.toJSONSchema(type, { target });
      expect([check(schema, good), fits(schema, bad)]).toEqual([[], false]);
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
  ])("%j", (schema, good, bad) => {
    expect([check(schema, good), fits(schema, bad)]).toEqual([[], false]);
  });

  test("agrees with Ajv", () => {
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
    const agrees = fc.property(schema, fc.array(value, { minLength: 10 }), (drawn, values) => {
      const theirs = ajv.compile(structuredClone(drawn));
      for (const one of structuredClone(values)) expect(fits(drawn, one)).toBe(theirs(one));
    });
    fc.assert(agrees, { seed: 1, numRuns: 400 });
  });

  test("patterns agree with the native engine", () => {
    const { pattern } = fc.letrec<{ pattern: string }>((tie) => ({
      pattern: fc.oneof(
        { maxDepth: 4 },
        fc.constantFrom("a", "b", ".", "[^a]", "\\s", "^", "$", "\\b", "\\B", "é", ""),
        fc.tuple(tie("pattern"), fc.constantFrom("", "", "|"), tie("pattern")).map((parts) => parts.join("")),
        fc.tuple(tie("pattern"), fc.constantFrom("*", "+", "?", "{2}", "{1,2}")).map(([p, n]) => `(?:${p})${n}`),
        fc.tuple(fc.constantFrom("=", "!", "<=", "<!"), tie("pattern")).map(([kind, p]) => `(?${kind}${p})`),
      ),
    }));
    const texts = fc.array(fc.string({ unit: fc.constantFrom(..."ab é"), maxLength: 5 }), { minLength: 8 });
    const agrees = fc.property(pattern, texts, (source, drawn) => {
      for (const text of drawn) expect(fits({ pattern: source }, text)).toBe(new RegExp(source, "u").test(text));
    });
    fc.assert(agrees, { seed: 1, numRuns: 1000 });
  });

  test("answers where backtracking or comparing pairs would never end", () => {
    const text = `${"a".repeat(50_000)}!`;
    expect(check({ pattern: "^(?=(a+)+$)(a|a)*$" }, text)).toMatchObject([
      { message: expect.stringMatching(/^must match/) },
    ]);
    expect(check({ patternProperties: { "^(a+)+$": false } }, { [text]: 1 })).toEqual([]);
    expect(check({ format: "url" }, `http://${text}`)).toEqual([]);
    const distinct = Array.from({ length: 50_000 }, (_, i) => ({ i }));
    expect([fits({ uniqueItems: true }, distinct), fits({ uniqueItems: true }, [...distinct, { i: 7 }])]).toEqual([
      true,
      false,
    ]);
  });

  test("gives up on work that doubles with each reference, even under not", () => {
    const twice = (i: number) => ({ anyOf: [{ $ref: `#/$defs/${i + 1}` }, { $ref: `#/$defs/${i + 1}` }] });
    const $defs = { ...Array.from({ length: 40 }, (_, i) => twice(i)), 40: false };
    expect(check({ $defs, not: { $ref: "#/$defs/0" } }, 1)).toEqual(TOO_COSTLY);
    expect(check({ pattern: "(?:a?){20000}b" }, "a".repeat(20_000))).toEqual(TOO_COSTLY);
  });

  test.each<[object, RegExp]>([
    [{ properties: { a: { type: "text" } } }, /at properties\.a\.type/],
    [{ required: "a" }, /at required/],
    [{ items: 1 }, /at items: Must be an object/],
    [{ $ref: "https://example.com/schema" }, /no schema is ever fetched/],
    [{ anyOf: [{ $ref: "#" }] }, /circular/],
    [{ pattern: "(" }, /not a valid regular expression/],
    [{ pattern: "(a)\\1" }, /backreference/],
    [{ patternProperties: { "(a{999}){999}": true } }, /repeat counts/],
    [{ description: "x".repeat(300_000) }, /longer than/],
    [JSON.parse(`${'{"not":'.repeat(70)}{}${"}".repeat(70)}`), /levels deep/],
  ])("refuses a bad schema (%#)", (schema, message) => {
    expect(() => check(schema, null)).toThrow(message);
  });

  test("an equal schema is compiled once", () => {
    expect(compileSchema({ type: "null" })).toBe(compileSchema({ type: "null" }));
  });
});
