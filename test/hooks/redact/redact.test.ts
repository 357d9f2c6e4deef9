import { expect, test } from "vitest";
import { redact } from "../../../src/builtins/redact/redact.ts";
import { ConfigError } from "../../../src/schema/errors.ts";
import { SECRETS } from "../../support/secrets.ts";
import { open, run, type SyncFilter } from "./drive.ts";

test("holds only what could still match, and replaces a complete match at once", () => {
  const filter = open(redact({ patterns: [/key-\d{3}/] }));
  const deltas = ["a ke", "y", "s key-1", "23", " k"];
  expect(deltas.map((delta) => filter.push(delta))).toEqual(["a ", "", "keys ", "[REDACTED]", " "]);
  expect(filter.flush()).toBe("k");
});

test.each([
  [/(?<=id=)(?<n>\d+)/dy, "id=12 12", "id=# 12"],
  [/a|(?<=a)b/, "ab b", "## b"],
  [/(?:|a)+b?a/, "aaba", "#"],
  [/x(?i:y)/, "xY XY", "# XY"],
  [/[\p{L}--[a-z]]+/v, "aé𝒳b", "a#b"],
])("matches %s", (pattern, text, expected) => {
  expect(run(redact({ patterns: [pattern], replacement: "#" }), text, 1)).toBe(expected);
});

test("values and the replacement are literal", () => {
  expect(run(redact({ values: ["a.c😀"], replacement: "$&" }), "abc😀 a.c😀", 1)).toBe("abc😀 $&");
});

test("a value is found as JSON writes it too", () => {
  const value = 'p"a\\s/é<\n';
  const hook = redact({ values: [value], replacement: "#" });
  expect(run(hook, JSON.stringify({ value }), 1)).toBe('{"value":"#"}');
  expect(run(hook, JSON.stringify(JSON.stringify([value])), 1)).toBe(JSON.stringify('["#"]'));
  expect(run(hook, String.raw`p\"a\\s\/\u00e9<\n p\"a\\s/é\u003c\n`, 1)).toBe("# #");
});

test("a named rule replaces its group, and holds nothing before it", () => {
  const patterns = [{ name: "pin", pattern: /PIN (?<digits>\d+) ok/, group: "digits" }];
  const filter = open(redact({ patterns, replacement: (rule) => `<${rule}>` }));
  expect(["PIN ", "12", " o", "k"].map((delta) => filter.push(delta))).toEqual(["PIN ", "", "", "<pin> ok"]);
});

test("a candidate that is allowed or too regular is left whole, and hides nothing from other rules", () => {
  const patterns = [{ name: "id", pattern: /id_\w+/, entropy: 2.5, allow: [/EXAMPLE$/g] }, /77/];
  const text = "id_aaaaaaaa id_x1EXAMPLE id_x77EXAMPLE id_q8Zr2k";
  expect(run(redact({ patterns, replacement: "#" }), text, 1)).toBe("id_aaaaaaaa id_x1EXAMPLE id_x#EXAMPLE #");
});

test("a rule with a group sees a string both alone and under its key", () => {
  const patterns = [/"pin": ?"(\d+)"/, /^#(\d+)$/].map((pattern) => ({ name: "pin", pattern, group: 1 }));
  const hook = redact({ patterns, replacement: "x" });
  expect([run(hook, "12", 1, "pin"), run(hook, "12", 1, "age"), run(hook, "#12", 1, "age")]).toEqual(["x", "12", "#x"]);
});

test("the default preset applies only when nothing is named", () => {
  expect(run(redact(), SECRETS.jwt)).toBe("[REDACTED]");
  expect(run(redact({ values: ["none of it"] }), SECRETS.jwt)).toBe(SECRETS.jwt);
});

test("ties go to presets, then patterns, then values, and matches are counted by rule", () => {
  const counted = [];
  const hook = redact({ values: ["eyJ", "one", "two"], patterns: [/eyJ|one/], presets: ["secrets"] });
  const ctx = { channel: "text", countMatch: (rule) => counted.push(rule) };
  (hook.onText!(ctx as never) as SyncFilter).push(`${SECRETS.jwt} one two`);
  expect(counted).toEqual(["jwt", "patterns[0]", "values[2]"]);
});

test("a named rule's verify is shown the text around a candidate, and leaves those that it refuses", () => {
  const verify = ({ before, text }) => !before.endsWith("order ") && text !== "0000";
  const hook = redact({ patterns: [{ name: "pin", pattern: /\d{4}/, verify }] });
  expect(run(hook, "pin 1234, order 5678, 0000", 1)).toBe("pin [REDACTED], order 5678, 0000");
});

test("leaves other channels alone", () => {
  const hook = redact({ channels: ["toolOutput"] });
  expect(hook.onText!({ channel: "text" } as never)).toBeUndefined();
  expect(hook.onText!({ channel: "toolOutput" } as never)).toBeDefined();
});

test.each([1, 7, 1000])("a candidate that outgrows maxHold is dropped to its end, in deltas of %i", (size) => {
  const hook = redact({ patterns: [/<\w+>/], values: ["tail end"], maxHold: 10, replacement: "#" });
  const long = "x".repeat(99);
  expect(run(hook, `a <123456789 b <${long}> c <${long} d <${long}tail end e`, size)).toBe(
    "a <123456789 b # c # d # e",
  );
});

test("patterns that make a RegExp backtrack get through a long text", () => {
  const text = `${"a".repeat(10_000)} `.repeat(20);
  expect(run(redact({ patterns: [/\w+@\w+/, /(a*)*b/] }), text, 3)).toBe(text);
  expect(run(redact({ patterns: [/a+b|a/], replacement: "" }), text, 3)).toBe(" ".repeat(20));
});

test.each([
  [{ patterns: [/(a)\1/] }, "patterns[0]: a backreference"],
  [{ patterns: [/a(?=.*b)/] }, "unbounded lookahead"],
  [{ patterns: [/a/, /(?<=a+)b/] }, "patterns[1]: an unbounded lookbehind"],
  [{ patterns: [/a*/] }, "empty string"],
  [{ patterns: [/\p{RGI_Emoji}/v] }, "holds strings"],
  [{ patterns: [/(?:a{1000}){1000}/] }, "too large"],
  [{ patterns: ["a"] }, "expected a RegExp"],
  [{ patterns: [{ name: "a", pattern: /(a)/, group: 2 }] }, "patterns[0]: it has no group 2"],
  [{ patterns: [{ name: "a", pattern: /a(?=(b))/, group: 1 }] }, "inside a lookahead"],
  [{ patterns: [{ name: "a", pattern: "a" }] }, "patterns[0].pattern: expected a RegExp"],
  [{ patterns: [{ name: "a", pattern: /a/, entrophy: 3 }] }, 'did you mean "entropy"'],
  [{ values: [""] }, "values[0]: expected a non-empty string"],
  [{ values: [undefined] }, "values[0]: expected a non-empty string"],
  [{ presets: ["secret"] }, 'did you mean "secrets"'],
  [{ presets: [] }, "at least one"],
])("refuses %o at startup", (options, reason) => {
  expect(() => redact(options as never)).toThrow(ConfigError);
  expect(() => redact(options as never)).toThrow(reason);
});
