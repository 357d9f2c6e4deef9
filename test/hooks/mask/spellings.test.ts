import { mask } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serveScript } from "../../support/app.ts";
import { spyTool } from "../../support/tools.ts";
import { cuts, echo, LABELLED, placeholdersIn, roundTrip, SPELL, untagged } from "./support.ts";

const VALUE = `O'Neil&*Co*_<a_b>"/é\\`;
const INPUT = `code word: ${VALUE}`;
const HTML = "O&#39;Neil&amp;*Co*_&lt;a_b&gt;&quot;/é\\";
const URL = "O'Neil%26*Co*_%3Ca_b%3E%22%2F%C3%A9%5C";
const MARKDOWN = `O'Neil&\\*Co\\*\\_\\<a_b\\>"/é\\\\`;

const inner = (placeholder: string) => placeholder.slice(1, -1);

const SPELLINGS: [string, (placeholder: string) => string, string][] = [
  ["HTML", SPELL.html, HTML],
  ["decimal entities", (p) => `&#60;${inner(p)}&#62;`, HTML],
  ["hexadecimal entities", (p) => `&#x3C;${inner(p)}&#x3e;`, HTML],
  ["one entity", (p) => `&lt;${inner(p)}>`, HTML],
  ["a URL", SPELL.url, URL],
  ["a URL in small letters", (p) => SPELL.url(p).toLowerCase(), URL],
  ["Markdown", SPELL.markdown, MARKDOWN],
  ["Markdown with its underscore", (p) => SPELL.markdown(p).replace("_", "\\_"), MARKDOWN],
  ["Markdown with no brackets", (p) => inner(p).replace("_", "\\_"), MARKDOWN],
  ["JSON", SPELL.json, String.raw`O'Neil\u0026*Co*_\u003ca_b\u003e\"/é\\`],
  ["small letters", (p) => p.toLowerCase(), VALUE],
  ["capitals", (p) => p.toUpperCase(), VALUE],
  ["no brackets", inner, VALUE],
  ["no brackets and small letters", (p) => inner(p).toLowerCase(), VALUE],
  ["no closing bracket", (p) => p.slice(0, -1), `<${VALUE}`],
  ["a path", (p) => `C:\\${p}\\x`, `C:\\${VALUE}\\x`],
  ["emphasis", (p) => `_${inner(p)}_`, `_${VALUE}_`],
];

describe.each(SPELLINGS)("a placeholder spelled as in %s", (_, spell, restored) => {
  const sentence = (word: string) => `${word} or\n${word}`;

  test("is restored at every cut of text, reasoning and arguments, and the result never reaches the provider", async () => {
    const act = spyTool(() => "ok");
    const { items, requests } = await testRun(
      { hooks: [mask(LABELLED)], tools: { act }, maxSteps: 500 },
      ({ messages }, step) => {
        const said = sentence(spell(placeholdersIn(messages[0])[0]));
        const deltas = cuts(said)[step];
        if (!deltas) return "Done.";
        const pieces = step === 0 ? cuts(JSON.stringify({ said })) : ["{}"];
        return { reasoning: deltas, text: deltas, calls: pieces.map((cut) => ({ name: "act", arguments: cut })) };
      },
      { input: INPUT },
    );
    const texts = items.flatMap((item) => item.text ?? []).slice(1, -1);
    const inputs = act.run.mock.calls.flatMap(([input]) => input.said ?? []);
    expect(Math.min(texts.length, inputs.length)).toBeGreaterThan(30);
    expect(new Set([...texts, ...inputs])).toEqual(new Set([sentence(restored)]));
    expect(JSON.stringify(requests.at(-1))).not.toContain("Neil");
  });

  test("is restored in typed output", async () => {
    const { run } = await testRun(
      { hooks: [mask(LABELLED)], output: z.object({ said: z.string() }) },
      (request) => [...JSON.stringify({ said: spell(placeholdersIn(request)[0]) })],
      { input: INPUT },
    );
    expect(run.object).toEqual({ said: restored });
  });
});

test.each(Object.keys(SPELL))(
  "a value that was escaped for %s stays masked in later turns, and is not escaped again",
  async (kind) => {
    const script = ({ messages }) => SPELL[kind](placeholdersIn(messages.at(-2) ?? messages)[0]);
    const server = await serveScript(script, { hooks: [mask(LABELLED)] });
    const { threadId, output } = (await server.run({ input: INPUT })).body;
    expect(output).not.toBe(VALUE);
    for (const _ of [1, 2]) expect((await server.run({ threadId })).body.output).toBe(output);
    expect(untagged(server.model.requests[2].messages[1].content)).toBe("<PATTERNS>");
    expect(JSON.stringify(server.model.requests)).not.toContain("Neil");
  },
);

describe.each([
  ["an address", "Write to ada.neil@example.com"],
  ["a password", `PASSWORD=Neil&7*q"Pz\\93`],
  ["a password two strings deep in JSON", JSON.stringify({ output: JSON.stringify({ password: 'Neil&7*q"Pz\\93' }) })],
])("%s stays masked when a client sends the history back with no thread", (_, content) => {
  test.each(Object.entries({ ...SPELL, nothing: String }))("after it was escaped for %s", async (_, spell) => {
    const script = (request) => `See ${spell(placeholdersIn(request)[0])} here.`;
    const server = await serveScript(script, { hooks: [mask()] });
    const ask = async (...messages) =>
      (await server.post("/v1/chat/completions", { model: "main", messages })).body.choices[0].message;
    const answer = await ask({ role: "user", content });
    expect(answer.content).toMatch(/neil/i);
    await ask({ role: "user", content }, answer, { role: "user", content: "Thanks." });
    expect(server.model.requests[1].messages[1].content).toMatch(/^See <\w+> here\.$/);
  });
});

test("a value that begins inside another is masked to its end", async () => {
  const input = "ada@example.com, bob@example.org, ada@example.com.bob@example.org";
  const { sent, text } = await roundTrip(input);
  expect([untagged(sent), text]).toEqual(["<EMAIL>, <EMAIL>, <EMAIL><EMAIL>", input]);
});

test("a value that overlaps itself gets one placeholder for each repeat", async () => {
  const { sent } = await roundTrip("code word: ababab and abababababab", LABELLED);
  expect(untagged(sent)).toBe("code word: <PATTERNS> and <PATTERNS><PATTERNS>");
});

test("Markdown's escapes are left out where nothing needs them", async () => {
  const script = (request) => SPELL.markdown(placeholdersIn(request)[0]);
  const { text } = await testRun({ hooks: [mask()] }, script, { input: "ada_b.king@example.com" });
  expect(text).toBe("ada_b.king@example.com");
});

test("a bare name is left inside a word if it is in small letters, and so is a tag that runs on", async () => {
  const { text, requests } = await testRun(
    { hooks: [mask()] },
    (request) => {
      const bare = inner(placeholdersIn(request)[0]);
      return [...`x${bare.toLowerCase()} ${bare}0 ${bare}z x${bare} %20${bare.toLowerCase()}`];
    },
    { input: "ada@example.com" },
  );
  const bare = inner(echo(requests[0]));
  expect(text).toBe(`x${bare.toLowerCase()} ${bare}0 ${bare}z xada@example.com %20ada@example.com`);
});

test("only what could still become one of these spellings is held back", async () => {
  const deltas = ["the", " e", "nd &", "amp; &l", "t;em", "u 5%", "3 \\", "n ", "EMAIL_", "x"];
  const { events } = await testRun({ hooks: [mask()] }, [deltas], { input: "ada@example.com" });
  const sent = events.filter(({ type }) => type === "text.delta").map(({ text }) => text);
  expect(sent).toEqual(["the", " ", "end ", "&amp; ", "&lt;emu 5", "%3 ", "\\n ", "EMAIL_x"]);
});
