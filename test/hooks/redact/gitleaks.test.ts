import { afterEach, expect, test, vi } from "vitest";
import { redact } from "../../../src/builtins/redact/redact.ts";
import { gitleaksRules } from "../../../src/gitleaks.ts";
import { ConfigError } from "../../../src/schema/errors.ts";
import { run } from "./drive.ts";

afterEach(() => void vi.restoreAllMocks());

const hookOf = (toml: string) => redact({ patterns: gitleaksRules(toml), replacement: (rule) => `<${rule}>` });
const rule = (regex: string, rest = "", id = "r") => `[[rules]]\nid = "${id}"\nregex = '''${regex}'''\n${rest}\n`;

test.each([
  ["a(?i)b|c", "aB Ab C", "<r> Ab <r>"],
  ["(?i)x(?-i:y)", "Xy XY", "<r> XY"],
  [String.raw`\A[[:digit:]_]+|z\z`, "1_ 2 z z", "<r> 2 z <r>"],
  [String.raw`\Qa.b\E{x}[]\-]`, "a.b{x}] aab{x}]", "<r> aab{x}]"],
  [String.raw`\p{Greek}\x{1F600}\-`, "α😀- a😀-", "<r> a😀-"],
  [String.raw`a=(?P<v>\d+)|b=(?:"(\w+)"|(\d))`, 'a=1 b="x" b=2', 'a=<r> b="<r>" b=<r>'],
  [String.raw`k-(?:\d{2}-){2}(x){2}`, "k-12-34-xx", "<r>"],
  [String.raw`k(a|b)\w{8,}`, "ka12345678", "<r>"],
])("reads %s as Go does", (regex, text, expected) => {
  expect(run(hookOf(rule(regex)), text, 1)).toBe(expected);
});

test("a run that opens a rule is counted from the start of a word", () => {
  const hook = hookOf(rule(String.raw`[a-z]{10}\.v1\.\d+`));
  const [id, long] = ["abcdefghij", "z".repeat(30)];
  expect(run(hook, `${id}.v1.7 \\n${id}.v1.7 ${long}.v1.7 ab.v1.7`, 1)).toBe(`<r> \\<r> ${long}<r> ab.v1.7`);
});

test("keeps a rule's group, entropy and allow-lists, in a file with a BOM and CRLF", () => {
  const toml = `\ufeff[allowlist]\nstopwords = ["sample"]\n${rule(
    String.raw`(?i)[\w.-]{0,50}?(acme)\w* = (\w{12})`,
    `secretgroup = 2\nentropy = 3
[[rules.allowlists]]\nregexes = ['^test']
[[rules.allowlists]]\nregexTarget = "match"\nregexes = ['^public_']
[[rules.allowlists]]\nregexTarget = "line"\nregexes = ['^# ']
[[rules.allowlists]]\ncondition = "AND"\npaths = ['x']\nregexes = ['.']`,
  )}`.replaceAll("\n", "\r\n");
  const key = "q1w2e3r4t5y6";
  const left = ["acme = aaaaaabbbbbb", "acme = test12345678", "acme = 12SAMPLE3456", `public_acme = ${key}`];
  const text = [...left, `# acme = ${key}`, ""].join("\n");
  expect(run(hookOf(toml), `${text}MY_ACME_KEY = ${key}`, 1)).toBe(`${text}MY_ACME_KEY = <r>`);
});

test("a keyword that the regex does not spell must come shortly before", () => {
  const hook = hookOf(rule(String.raw`\b\d{6}\b`, 'keywords = ["acme"]'));
  expect(run(hook, "123456, and for Acme 123456", 1)).toBe("123456, and for Acme <r>");
});

test("warns of each rule that it cannot keep", () => {
  const warn = vi.spyOn(console, "warn").mockImplementation(() => {});
  const toml = [rule("a", "path = 'x'", "path"), rule("a*", "", "empty"), rule("(", "", "broken"), rule("a")];
  expect(gitleaksRules(`[extend]\nuseDefault = true\n${toml.join("")}`)).toMatchObject([{ name: "r" }]);
  expect(warn.mock.calls.flat()).toEqual(
    ["[extend]", '"path" is left out', '"empty" is left out', '"broken" is left out'].map((part) =>
      expect.stringContaining(part),
    ),
  );
});

test.each([
  ["[[rules]\n", "line 1"],
  [".gitleaks.toml", "not its path"],
  ["title = 'x'", "no [[rules]]"],
  ["[[rules]]\nregex = 'a'", "rules[0].id"],
])("refuses %j", (toml, reason) => {
  expect(() => gitleaksRules(toml)).toThrow(ConfigError);
  expect(() => gitleaksRules(toml)).toThrow(reason);
});
