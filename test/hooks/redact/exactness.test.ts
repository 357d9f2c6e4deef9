import fc from "fast-check";
import { expect, test } from "vitest";
import { redact } from "../../../src/builtins/redact/redact.ts";
import { noise } from "../../support/secrets.ts";
import { open, run } from "./drive.ts";

const atom = fc.constantFrom("a", "a", "b", "b", "A", " ", "\\n", ".", "\\w", "\\W", "\\s", "[ab]", "[^a]", "(?:😀)");
const anchor = fc.constantFrom("\\b", "\\B", "^", "$");
const BOUNDED = ["", "", "", "?", "??", "{2}", "{0,2}", "{1,3}", "{1,2}?"];

function source(depth: number, repeats: string[]): fc.Arbitrary<string> {
  const repeated = (body: fc.Arbitrary<string>) => fc.tuple(body, fc.constantFrom(...repeats)).map((p) => p.join(""));
  const elements = [repeated(atom), repeated(atom), repeated(atom), anchor];
  if (depth > 0) {
    const look = fc.tuple(fc.constantFrom("=", "!", "<=", "<!"), source(depth - 1, BOUNDED));
    elements.push(
      repeated(source(depth - 1, repeats).map((body) => `(${body})`)),
      look.map(([kind, body]) => `(?${kind}${body})`),
    );
  }
  const sequence = fc.array(fc.oneof(...elements), { minLength: 1, maxLength: 3 }).map((parts) => parts.join(""));
  return fc.array(sequence, { minLength: 1, maxLength: 2 }).map((alternatives) => alternatives.join("|"));
}

function isAccepted(pattern: RegExp): boolean {
  try {
    return Boolean(redact({ patterns: [pattern] }));
  } catch (error) {
    expect(String(error)).toContain("empty string");
    return false;
  }
}

const pattern = fc
  .tuple(
    source(2, [...BOUNDED, "*", "+", "*?", "+?", "{3,}"]),
    fc.subarray(["i", "m", "s", "g"]),
    fc.constantFrom("", "u", "v"),
  )
  .map(([body, flags, mode]) => new RegExp(body, flags.join("") + mode))
  .filter(isAccepted);
const patterns = fc.array(pattern, { minLength: 1, maxLength: 3 });
const text = fc.string({ unit: fc.constantFrom("a", "a", "b", "b", "A", " ", "\n", "😀"), maxLength: 14, size: "max" });
const sizes = fc.array(fc.integer({ min: 1, max: 4 }), { minLength: 1, maxLength: 4 });
const replacement = (rule: string) => `<${rule}>`;

/** The specification, by the runtime's own RegExp. */
function onePass(rules: RegExp[], whole: string): string {
  const sticky = rules.map((rule) => new RegExp(rule, `${rule.flags}y`));
  let output = "";
  for (let at = 0; at < whole.length; ) {
    const insidePair = (whole.codePointAt(at - 1) ?? 0) > 0xffff;
    const winner = sticky.findIndex((rule) => {
      rule.lastIndex = at;
      return !(insidePair && /[uv]/.test(rule.flags)) && rule.test(whole);
    });
    output += winner < 0 ? whole[at] : replacement(`patterns[${winner}]`);
    at = winner < 0 ? at + 1 : sticky[winner]!.lastIndex;
  }
  return output;
}

function expectStream(filter: ReturnType<typeof open>, whole: string, cuts: number[], expected: string): void {
  let released = "";
  for (let at = 0, i = 0; at < whole.length; i++) {
    const end = at + cuts[i % cuts.length]!;
    released += filter.push(whole.slice(at, end));
    expect(released).toBe(expected.slice(0, released.length));
    at = end;
  }
  expect(released + filter.flush()).toBe(expected);
}

test("any chunking equals one pass, and what is released is always a prefix of it", () => {
  let changed = 0;
  const property = fc.property(patterns, fc.array(text, { minLength: 6 }), sizes, (rules, texts, cuts) => {
    const hook = redact({ patterns: rules, replacement });
    for (const whole of texts) {
      const expected = onePass(rules, whole);
      if (expected !== whole) changed++;
      expectStream(open(hook), whole, cuts, expected);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
  expect(changed).toBeGreaterThan(3000);
});

test("a candidate that outgrows maxHold gives one result for any chunking", () => {
  let overflowed = 0;
  const property = fc.property(patterns, text, sizes, fc.integer({ min: 1, max: 3 }), (rules, whole, cuts, maxHold) => {
    const hook = redact({ patterns: rules, replacement, maxHold });
    const filter = open(hook);
    const expected = filter.push(whole) + filter.flush();
    if (expected !== onePass(rules, whole)) overflowed++;
    expectStream(open(hook), whole, cuts, expected);
  });
  fc.assert(property, { seed: 2, numRuns: 600 });
  expect(overflowed).toBeGreaterThan(50);
});

/** A group between two other parts, none of which captures. */
const grouped = fc
  .tuple(source(1, [...BOUNDED, "*", "+?"]), source(1, [...BOUNDED, "+", "*?", "{2,}"]), source(0, [...BOUNDED, "*"]))
  .map((parts) => parts.map((part) => part.replace(/\((?!\?)/g, "(?:")))
  .map(([before, group, after]) => new RegExp(`(?:${before})(${group})(?:${after})`, "dg"))
  .filter(isAccepted);

test("rules with a group or a condition each find what matchAll does, and overlaps are replaced as one", () => {
  let changed = 0;
  const allow = /^ab?$/;
  const rules = fc.array(grouped, { minLength: 1, maxLength: 3 });
  const property = fc.property(rules, fc.array(text, { minLength: 6 }), sizes, (list, texts, cuts) => {
    const hook = redact({
      patterns: list.map((pattern, i) => ({ name: `${i}`, pattern, group: 1, allow })),
      replacement,
    });
    for (const whole of texts) {
      const spans = list
        .flatMap((rule, i) =>
          [...whole.matchAll(rule)].map((match) => ({ i, text: match[1]!, at: match.indices![1]! })),
        )
        .filter((span) => span.text !== "" && !allow.test(span.text))
        .sort((a, b) => a.at[0] - b.at[0] || a.i - b.i);
      let [expected, settled] = ["", 0];
      for (const { i, at } of spans) {
        if (at[0] >= settled) expected += whole.slice(settled, at[0]) + replacement(`${i}`);
        settled = Math.max(settled, at[1]);
      }
      if (spans.length > 0) changed++;
      expectStream(open(hook), whole, cuts, expected + whole.slice(settled));
    }
  });
  fc.assert(property, { seed: 3, numRuns: 600 });
  expect(changed).toBeGreaterThan(300);
});

test("groups and presets that outgrow maxHold give one result for any chunking", () => {
  const pieces = [..."ab \n=:\"'\\,@.-", "password", "token", "sk-", "eyJ1", "a1B2c3D4e5", "x.com", "020 7946 "];
  const soup = fc.string({ unit: fc.constantFrom(...pieces), maxLength: 40, size: "max" });
  const holds = fc.constantFrom(1, 2, 5, 12, 1000);
  const property = fc.property(grouped, soup, sizes, holds, (pattern, whole, cuts, maxHold) => {
    const patterns = [{ name: "own", pattern, group: 1, entropy: 0.5 }];
    const hook = redact({ presets: ["secrets", "pii"], patterns, replacement, maxHold });
    const filter = open(hook);
    expectStream(open(hook), whole, cuts, filter.push(whole) + filter.flush());
  });
  fc.assert(property, { seed: 4, numRuns: 600 });
});

test("streams stay exact while the cache of states is emptied under them", () => {
  // It has 2^17 states, which is more than the cache holds.
  const rule = /a[ab]{16}c/g;
  const whole = noise(90_000, "states", `${"ab".repeat(30)}c`);
  const hook = redact({ patterns: [rule], replacement: "#" });
  const waiting = open(hook);
  expect(waiting.push(`b${"a".repeat(17)}`)).toBe("b");
  expect(run(hook, whole, 1000)).toBe(whole.replace(rule, "#"));
  expect(waiting.push("c")).toBe("#");
});
