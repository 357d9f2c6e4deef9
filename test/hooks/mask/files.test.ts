import { type MaskOptions, mask } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test } from "vitest";
import { calling, spyTool } from "../../support/tools.ts";
import { KEY_LINES, placeholdersIn, roundTrip, SPELL, untagged } from "./support.ts";

/**
 * A tool returns `result`, and the model twice saves what `rewrite` makes of what it was shown, and then says it.
 * The second time, the restored text is in the history too.
 */
async function writeBack(result: string, rewrite: (shown: string) => string, options?: MaskOptions) {
  const save = spyTool(() => "saved");
  const { requests, run } = await testRun(
    { hooks: [mask(options)], tools: { read: spyTool(() => result), save } },
    ({ messages }, step) => {
      if (step === 0) return calling("read");
      const content = rewrite(messages[2].output);
      return step < 3 ? { calls: [{ name: "save", arguments: [...JSON.stringify({ content })] }] } : [...content];
    },
  );
  const written = [...save.run.mock.calls.map(([{ content }]) => content), run.output];
  expect(written).toHaveLength(3);
  expect(JSON.stringify(requests)).not.toMatch(/Qa7|Zz81kq|MIIEv|zEfYy|oSfm76|qg==/);
  return { written: [...new Set(written)], shown: requests[1].messages[2].output };
}

const wrap = (output: string) => JSON.stringify({ output, exit: 0 });
const unwrap = (text: string): string => JSON.parse(text).output;

const PASSWORD = 'Qa7\\b"c-Zz81kq';
const QUOTED = JSON.stringify(PASSWORD);
const KEY = KEY_LINES.join("\n");

describe.each([
  ["a key", `# key\n${KEY}\n`],
  ["a key with CRLF", `# key\r\n${KEY_LINES.join("\r\n")}\r\n`],
  ["an indented key", `tls:\n  key: |\n${KEY.replace(/^/gm, "    ")}\n`],
  ["a password in double quotes", `user = "app"\nsmtp_password = ${QUOTED}\nRETRIES = 3\n`],
  ["a password in single quotes", `# "mail", 'x\npassword = '${PASSWORD}'\n`],
  ["a bare password", `A=1\nDB_PASSWORD=${PASSWORD}\nB=2\n`],
  ["a bare password that begins with a backslash", `A=1\nDB_PASSWORD=\\${PASSWORD}\n`],
  ["a password in a URL", `A=1\nDSN=postgres://app:${PASSWORD}@db/app\n`],
  ["a password at its start, and escaped further on", `${PASSWORD}\n# ${QUOTED.slice(1, -1)}\nPASSWORD=${PASSWORD}\n`],
  ["a password as an argument", `# "a", "b\nset("db.password", ${QUOTED})\n`],
  ["a password in three places", `#\npassword = ${QUOTED}\nlogin("app", ${QUOTED})\nexport PASSWORD='${PASSWORD}'\n`],
  ["compact JSON", `\n${JSON.stringify({ user: "a,", password: PASSWORD, key: KEY })}`],
  ["indented JSON", JSON.stringify({ password: PASSWORD, args: ["--password", PASSWORD], key: KEY }, null, 2)],
])("a file with %s", (_, file) => {
  const secretLines = (text: string) => text.slice(text.indexOf("\n") + 1);

  test.each([
    ["as it is", file, (shown) => shown, file],
    ["out of JSON text", wrap(file), unwrap, file],
    ["out of JSON text in JSON text", wrap(wrap(file)), (shown) => unwrap(unwrap(shown)), file],
    ["out of JSON text under a heading", `Output:\n${wrap(file)}`, (shown) => unwrap(shown.slice(8)), file],
    ["in part, out of JSON text", wrap(file), (shown) => secretLines(unwrap(shown)), secretLines(file)],
    ["with the JSON text around it", wrap(file), (shown) => shown, wrap(file)],
    ["with that JSON text in prose", wrap(file), (shown) => `It is ${shown}.`, `It is ${wrap(file)}.`],
  ])("is written back exactly %s", async (_, result, rewrite, expected) => {
    expect((await writeBack(result, rewrite)).written).toEqual([expected]);
  });
});

test.each([
  ["alone", (placeholder) => placeholder, PASSWORD],
  ["in quotes", (placeholder) => `x = "${placeholder}"`, `x = ${QUOTED}`],
  ["in other JSON", (placeholder) => `["a ${placeholder}"]`, JSON.stringify([`a ${PASSWORD}`])],
  ["in a URL", (placeholder) => SPELL.url(placeholder), encodeURIComponent(PASSWORD)],
  ["in JSON from Go", (placeholder) => `{"a":"${SPELL.json(placeholder)}"}`, `{"a":${QUOTED}}`],
])("a string of a JSON file in JSON text has the escapes that it needs %s", async (_, write, expected) => {
  const result = wrap(JSON.stringify({ password: PASSWORD }));
  expect((await writeBack(result, (shown) => write(placeholdersIn(shown)[0]))).written).toEqual([expected]);
});

describe.each([
  ["cat -n", (n) => `${String(n).padStart(6)}\t`],
  ["Claude Code", (n) => `${String(n).padStart(6)}→`],
  ["a number and a tab", (n) => `${n}\t`],
  ["Codex", (n) => `L${n}: `],
  ["opencode", (n) => `${String(n).padStart(5, "0")}| `],
  ["a number and a colon", (n) => `${n}: `],
  ["a number padded on the right", (n) => `${String(n).padEnd(3)}| `],
  ["a number and the line's hash", (n) => `${n}:${(n * 17).toString(16)}|`],
  ["grep -n", (n) => `${n}:`],
  ["grep -n with context", (n) => (n === 8 ? `keys/a.pem:${n}:` : `keys/a.pem-${n}-`)],
  ["a diff that adds it", () => "+"],
  ["a diff that removes it", () => "-"],
  ["a diff that changes it", (n) => " -+"[n % 3]],
  ["a quotation", () => "> "],
])("a key behind the gutter of %s", (_, gutter) => {
  // The numbers pass from one digit to two, and one line is blank.
  const lines = ["# key", KEY_LINES[0], "", ...KEY_LINES.slice(1), "# end"];
  const numbered = (end: string) => lines.map((line, i) => gutter(i + 7) + line).join(end);
  const strip = (shown: string) =>
    shown
      .split("\n")
      .map((line, i) => line.slice(gutter(i + 7).length))
      .join("\n");

  test.each([
    ["LF", "\n"],
    ["CRLF", "\r\n"],
  ])("is written back without it, with %s, also out of JSON text", async (_, end) => {
    const plain = await writeBack(numbered(end), strip);
    const wrapped = await writeBack(wrap(numbered(end)), (shown) => strip(unwrap(shown)));
    expect([plain.written, wrapped.written]).toEqual([[lines.join(end)], [lines.join(end)]]);
    expect(placeholdersIn(plain.shown)).toHaveLength(KEY_LINES.length);
  });
});

test("a command that quotes JSON with a password, in JSON text, is written back exactly", async () => {
  const file = `curl -d ${JSON.stringify(JSON.stringify({ password: PASSWORD }))}\n`;
  expect((await writeBack(wrap(file), unwrap)).written).toEqual([file]);
});

test("an array in a numbered JSON file, in JSON text, is written back exactly", async () => {
  const file = JSON.stringify({ args: ["--password", PASSWORD] }, null, 2);
  let n = 0;
  const result = wrap(file.replace(/^/gm, () => `${++n}\t`));
  const { written } = await writeBack(result, (shown) => unwrap(shown).replace(/^\d+\t/gm, ""), { values: [PASSWORD] });
  expect(written).toEqual([file]);
});

test.each([
  ["plain text", KEY],
  ["JSON text", wrap(KEY)],
])("one line of a key that stood in %s is masked where it stands alone", async (_, key) => {
  const { sent } = await roundTrip(`${key}\nThe second line is ${KEY_LINES[2]}.`);
  expect(untagged(sent)).toContain("The second line is <PRIVATE_KEY>.");
});

test("a listed value of several lines is masked behind a gutter, and a line of punctuation only in place", async () => {
  const value = "first line\n---\nsecond line";
  for (const values of [[value], () => [value]]) {
    const input = `1: first line\n2: ---\n3: second line\n${value}`;
    const { sent, text } = await roundTrip(input, { values });
    expect([untagged(sent), text]).toEqual(["1: <VALUES>\n2: ---\n3: <VALUES>\n<VALUES>\n<VALUES>\n<VALUES>", input]);
  }
});

test("the end of one value is not taken for the gutter of the next", async () => {
  const { sent } = await roundTrip("ab-1\ncd-2 ab-3\ncd-4", { presets: [], patterns: [/ab-\d\ncd-\d/] });
  expect(untagged(sent)).toBe("<PATTERNS>\n<PATTERNS> <PATTERNS>\n<PATTERNS>");
});

test("a value's own digits are not taken for line numbers", async () => {
  const { sent } = await roundTrip("10 4821 7730\n5512 9034", { presets: [], patterns: [/4821[\d\s]+/] });
  expect(untagged(sent)).toBe("10 <PATTERNS>\n<PATTERNS>");
});
