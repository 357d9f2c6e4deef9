import { describe, expect, test } from "vitest";
import * as z from "zod";
import { AgUiRequest } from "../../src/dialects/ag-ui/parser.ts";
import { UiChatRequest } from "../../src/dialects/ai-sdk/parser.ts";
import { ChatRequest } from "../../src/dialects/chat/parser.ts";
import { isRecord } from "../../src/schema/json.ts";
import { RunRequest } from "../../src/schema/requests.ts";
import { fingerprint } from "../../src/util/digest.ts";
import { copyInSteps, parseInSteps, sameInSteps, stringifyInSteps } from "../../src/util/large-json.ts";
import { base64ToTextInSteps, fromBase64InSteps, STEP_LENGTH, textToBase64InSteps } from "../../src/util/large-text.ts";
import { atOnce, type Steps } from "../../src/util/pace.ts";
import { parseAhead, safeParseInSteps, validate, validateInSteps } from "../../src/util/validate.ts";

// Whatever is done in steps must come out as the engine, or zod, would have it in one piece.

let seed = 1;
const below = (n: number) => {
  seed = (seed * 48_271) % 2_147_483_647;
  return seed % n;
};
const pick = <T>(items: readonly T[]) => items[below(items.length)];
const many = <T>(length: number, make: (i: number) => T) => Array.from({ length }, (_, i) => make(i));
const wide = (length: number) => Object.fromEntries(many(length, (i) => [`k${(i * 7919) % length}`, i]));

function outcome(work: () => unknown) {
  try {
    return { value: work() };
  } catch (error) {
    return { error: error instanceof SyntaxError ? "syntax" : [error.message, error.details] };
  }
}

/** JSON of about `size` values, with repeated and awkward keys and strings. */
function jsonOf(size: number): string {
  if (size <= 1) return pick(["0", "-1.5e3", "null", "[]", "{ }", '"a,]}"', '"\\\\"', '"\\"[{😀"', " true "]);
  const count = pick([1, 2, 3, size]);
  const members = many(count, () => jsonOf(Math.floor((size - 1) / count)));
  if (below(2)) return `[${members}]`;
  return `{${members.map((one) => `"${pick(["__proto__", "", below(9e4), `k${below(9e4)}`])}" : ${one}`).join(" ,\n")}}`;
}

describe("large JSON", () => {
  const texts = [...many(8, () => jsonOf(12_000)), JSON.stringify([`a${"😀".repeat(STEP_LENGTH)}`, "\ud800"])];

  test("is parsed, written, copied and compared as it would be whole", () => {
    for (const text of texts) {
      const value = JSON.parse(text);
      const written = JSON.stringify(value);
      expect(JSON.stringify(atOnce(parseInSteps(text))) === written).toBe(true);
      expect(atOnce(stringifyInSteps(value)) === written).toBe(true);
      const copied = atOnce(copyInSteps(value));
      expect([copied !== value, JSON.stringify(copied) === written]).toEqual([true, true]);
      expect(atOnce(sameInSteps(value, copied))).toBe(true);
      expect(atOnce(sameInSteps([value, 1], [copied, 2]))).toBe(false);
    }
  });

  test("keeps the fingerprint that stored runs have", async () => {
    const sorting = (_key: string, part: unknown) =>
      isRecord(part) ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1))) : part;
    const odd = { ...wide(5000), 4294967295: 1, gone: undefined, at: new Date(0), own: { toJSON: () => wide(3) } };
    for (const value of [...texts.map((text) => JSON.parse(text)), odd]) {
      expect(await fingerprint(value)).toBe(Bun.SHA256.hash(JSON.stringify(value, sorting), "base64"));
    }
  });

  test("is malformed exactly when the engine says so, wherever it is cut", () => {
    const pad = " ".repeat(33_000);
    const tokens = ["[", "]", "{", "}", ",", ":", '"a"', "1", ".5", ""];
    for (let round = 0; round < 300; round++) {
      const parts = [...'[1,{"a":[1,[]],"b":{}},[1],1]'.match(/"\w"|./g)];
      parts.splice(below(parts.length + 1), below(2), pick(tokens));
      for (let i = 0; i < 3; i++) parts.splice(below(parts.length + 1), 0, pad);
      const text = parts.join("");
      const parsed = outcome(() => atOnce(parseInSteps(text)));
      expect(parsed, text.replaceAll(pad, "_")).toEqual(outcome(() => JSON.parse(text)));
    }
  });

  test("with a long string, as a value or a key, is cut at no escape", () => {
    const body = many(300_000, () => pick(["a", "\\\\", '\\"', "\\ud83d", "\\ude00", "😀", ","])).join("");
    for (const end of ["", "\\", "\\u12", "\n", '"', '":"']) {
      const long = `"${body}${end}"`;
      for (const text of [long, `[1,${long},2]`, `{${long} :${long}}`, `{${long}}`, `[${long}${long}]`]) {
        expect(outcome(() => atOnce(parseInSteps(text)))).toEqual(outcome(() => JSON.parse(text)));
      }
    }
  });

  test("with a cycle cannot be written", () => {
    const cycle: unknown[] = many(5000, () => 0);
    cycle.push(cycle);
    expect(() => atOnce(stringifyInSteps(cycle))).toThrow(TypeError);
  });
});

test("long text goes to base64 and back, with line breaks and without padding", () => {
  const text = `ab${"é😀".repeat(STEP_LENGTH / 2)}`;
  const data = atOnce(textToBase64InSteps(text));
  expect(data === Buffer.from(text).toString("base64")).toBe(true);
  expect(atOnce(base64ToTextInSteps(data.replace(/.{75}/g, "$&\r\n").replace("=", ""))) === text).toBe(true);
  for (const bad of [`${"A".repeat(STEP_LENGTH - 2)}==AAAA`, `${data.slice(0, -4)}A`, `!${data}`]) {
    expect(() => atOnce(fromBase64InSteps(bad))).toThrow();
  }
});

describe("a large body gets the answer that zod gives for the whole", () => {
  const user = { role: "user", content: "a" };
  const call = { callId: "a", name: "f", input: 1, output: 1 };
  const mostly = (good: unknown, ...bad: unknown[]) => many(5000, (i) => (i % 100 === 99 ? pick(bad) : good));
  const proto = JSON.parse('{"__proto__":{"a":1}}');

  test.each([
    ["valid messages", RunRequest, { input: many(5000, () => user), metadata: { ...proto, ...wide(5000) } }],
    ["wrong messages", RunRequest, { agent: 1, input: mostly(user, {}, 1, { ...user, role: "usr" }), x: 1 }],
    ["unknown keys", RunRequest, { input: mostly(user, { ...user, contnet: 1, b: 1 }) }],
    ["one late mistake", RunRequest, { input: [...many(5000, () => user), {}], mode: "x" }],
    ["too many messages", RunRequest, { input: many(10_001, () => ({})) }],
    [
      "wrong calls",
      RunRequest,
      { input: [user, { ...user, toolCalls: mostly(call, { ...call, error: "" }).slice(-999) }] },
    ],
    ["a wide request", RunRequest, { input: "a", ...wide(5000) }],
    ["wrong stops", RunRequest, { input: "a", settings: { stopSequences: mostly("a", 1), sed: 1 } }],
    ["metadata that is a list", RunRequest, { input: "a", metadata: many(5000, () => 1) }],
    ["loose fields", ChatRequest, { messages: [{ ...user, ...proto, ...wide(5000) }], ...wide(5000) }],
    ["wrong loose fields", ChatRequest, { messages: [{ role: 1, ...wide(5000) }], stream: 1, ...wide(5000) }],
    ["wrong parts", ChatRequest, { messages: [{ role: "user", content: mostly({ type: "text" }, {}, 1) }] }],
    ["tools by name", UiChatRequest, { messages: [], tools: wide(5000) }],
    ["valid parts", AgUiRequest, { messages: [{ role: "user", content: many(5000, () => ({ type: "a", b: 1 })) }] }],
    ["wrong variants", AgUiRequest, { messages: [{ role: "assistant", toolCalls: mostly({ id: "" }, {}) }, {}] }],
  ])("%s", (_, schema, body) => {
    const whole = outcome(() => validate<unknown>(schema, body));
    expect(outcome(() => atOnce(validateInSteps<unknown>(schema, structuredClone(body))))).toEqual(whole);
  });

  test("and is not read past its twentieth mistake", () => {
    let read = 0;
    const stopSequences = new Proxy(Array(100_000).fill(0), {
      get(list, key) {
        if (typeof key === "string") read = Math.max(read, Number(key) || 0);
        return list[key];
      },
    });
    expect(() => atOnce(validateInSteps(RunRequest, { input: "a", settings: { stopSequences } }))).toThrow("[19]");
    expect(read).toBeLessThan(10_000);
  });
});

// These fail if an update of zod changes the internals that validate.ts reads.
describe("a long list is parsed a few items to a step, and as zod would parse it", () => {
  let parsed = 0;
  const item = z.number().transform((n) => {
    parsed++;
    return n + 1;
  });
  const list = z.array(item);
  const items = many(5000, (i) => i);
  const tagged = (tag: string, of: z.ZodType) => z.object({ tag: z.literal(tag), of });

  /** Runs the steps and then `finish`, and gives the most items that either parsed at a stretch. */
  async function measure<T>(steps: Steps<T>, finish: (value: T) => unknown) {
    for (let most = 0; ; ) {
      parsed = 0;
      const { done, value } = steps.next();
      const result = done && (await finish(value));
      most = Math.max(most, parsed);
      if (done) return { result, most };
    }
  }

  const cases: [string, z.ZodType, unknown][] = [
    ["with checks", list.min(1).refine((all) => all[0] === 1), items],
    ["with a check that fails", list.min(5001), items],
    ["that is too long", list.max(5), items],
    ["with a wrong item", list, [...items, "a"]],
    ["that is optional, nullable or has a default", list.optional().nullable().default([]), items],
    ["that is lazy", z.lazy(() => list).refine(() => false), items],
    ["before a pipe", list.transform((all) => all.length), items],
    ["after a pipe", z.unknown().pipe(list), items],
    ["in a list", z.array(list), [items, [1]]],
    ["in an object", z.strictObject({ list }), { list: items }],
    ["in a wide, loose object", z.looseObject({ list }), { list: items, ...wide(5000) }],
    ["in a union", z.union([z.string(), list]), items],
    [
      "in a discriminated union",
      z.discriminatedUnion("tag", [tagged("a", z.string()).transform(String), tagged("b", list)]),
      { tag: "b", of: items },
    ],
  ];
  const verdict = ({ data, error }: z.ZodSafeParseResult<unknown>) => ({ data, issues: error?.issues });

  test.each(cases)("in a request, %s", async (_, schema, value) => {
    const { result, most } = await measure(safeParseInSteps(schema, structuredClone(value)), verdict);
    expect([result, most <= 32]).toEqual([verdict(schema.safeParse(value)), true]);
  });

  test.each([...cases, ["in a record", z.record(z.string(), z.union([item, list])), { items, ...wide(5000) }]])(
    "for a user's schema, %s",
    async (_, schema, value) => {
      const { result, most } = await measure(parseAhead(schema, value), (rest) =>
        rest.safeParseAsync(value).then(verdict),
      );
      expect([result, most <= 32]).toEqual([verdict(schema.safeParse(value)), true]);
    },
  );
});
