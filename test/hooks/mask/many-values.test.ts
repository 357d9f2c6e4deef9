import { mask, memoryStore, redact } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import { serveScript } from "../../support/app.ts";
import { echo, PLACEHOLDER, placeholdersIn, roundTrip, SPELL } from "./support.ts";

/** Finds a value only between brackets. */
const BRACKETED = { presets: [], patterns: [/(?<=\[)\w+(?=\])/] };
const bracketed = (values: string[]) => values.map((value) => `[${value}]`).join(" ");
const times = (count: number, make: (i: number) => string) => Array.from({ length: count }, (_, i) => make(i));

/** How many multiplications hashing takes for each character. Every comparison with a known value begins with one. */
async function workPerCharacter(input: string) {
  const { imul } = Math;
  let count = 0;
  Math.imul = (a, b) => {
    count++;
    return imul(a, b);
  };
  try {
    expect((await testRun({ hooks: [mask(BRACKETED)] }, ["ok"], { input })).text).toBe("ok");
  } finally {
    Math.imul = imul;
  }
  return count / input.length;
}

test.each([
  ["one prefix", (count) => times(count, (i) => `${"a".repeat(i + 6)}b`)],
  ["one suffix", (count) => times(count, (i) => `b${"a".repeat(i + 6)}`)],
  ["one prefix and one suffix", (count) => times(count, (i) => `${"a".repeat(i + 3)}b${"a".repeat(i + 3)}`)],
  ["one length", (count) => times(count ** 2 / 20, (i) => String(i).padStart(10, "0"))],
  ["one within another", (count) => times(count, (i) => "a".repeat(i + 6))],
])("the work on values with %s is in proportion to the text", async (_, values) => {
  const text = (count: number) => `${bracketed(values(count))} ${`${"a".repeat(count)}c `.repeat(count / 2)}`;
  const [few, many] = [await workPerCharacter(text(60)), await workPerCharacter(text(240))];
  expect(few).toBeGreaterThan(1);
  expect(many / few).toBeLessThan(1.5);
});

test.each([
  ["the start of a value", `${"a".repeat(1024)}b`, 0],
  ["a value", "a".repeat(1024), 3],
])("%s that overlaps itself is not compared whole at each place", async (_, long, found) => {
  const input = `${bracketed([...times(30, (i) => `aaaa${"x".repeat(i + 5)}`), long])}\n${"a".repeat(3072)}`;
  const { slice } = String.prototype;
  let longSlices = 0;
  String.prototype.slice = function (...args) {
    const part = slice.apply(this, args);
    longSlices += Number(part.length === 1024);
    return part;
  };
  const { sent } = await roundTrip(input, BRACKETED).finally(() => (String.prototype.slice = slice));
  expect(sent.split("\n")[1].match(PLACEHOLDER) ?? []).toHaveLength(found);
  expect(longSlices).toBeLessThan(100);
});

describe("among values of many lengths that begin alike", () => {
  const values = times(70, (i) => `abcd${"x".repeat(2 * i + 2)}${i % 3 ? "y" : ""}`);

  test("the longest that stands at a place is masked there", async () => {
    const words = times(150, (i) => `abcd${"x".repeat(i)}${i % 4 ? "y" : "z"}!`);
    const input = `${bracketed(values)}\n${words.join(" ")}`;
    const { sent, text } = await roundTrip(input, BRACKETED);
    const masked = (word: string) => word.replace(values.findLast((value) => word.startsWith(value)) ?? "?", "#");
    expect(sent.split("\n")[1].replace(PLACEHOLDER, "#").split(" ")).toEqual(words.map(masked));
    expect(text).toBe(input);
  });

  test("one that only the thread's memory knows is still masked", async () => {
    const forget = { name: "forget", transformContext: (messages) => messages.slice(-1) };
    const server = await serveScript(echo, { hooks: [forget, mask(BRACKETED)] });
    const [short, long] = ["abcdxxxxx", `abcd${"x".repeat(200)}q`];
    await server.run({ threadId: "t", input: bracketed([short, long, "abcdqq"]) });
    await server.run({ threadId: "t", input: `${bracketed(values)}\n${short}! ${long}! abcdqq!` });
    expect(echo(server.model.requests[1]).split("\n")[1].replace(PLACEHOLDER, "#")).toBe("#! #! #!");
  });
});

describe("redact, among entries of ctx.secrets that begin alike", () => {
  const patterns = [{ name: "word", pattern: /never/ }];
  async function redacted(values: string[], text: string) {
    const tell = {
      name: "tell",
      beforeRun: (_, { secrets }) => values.forEach((value) => void secrets.add(value, "word")),
    };
    return (await testRun({ hooks: [tell, redact({ patterns, replacement: "#" })] }, [text])).text;
  }

  test("finds each, wherever in a run of their first letter it begins", async () => {
    const values = [...times(60, (i) => `${"a".repeat(2 * i + 6)}b`), `${"a".repeat(40)}c`];
    const text = times(130, (i) => `${"a".repeat(i + 1)}b ${"a".repeat(i + 1)}c`).join(" ");
    const expected = text.replace(/(?:aa){3,62}b|a{40}c/g, "#");
    expect(await redacted(values, text)).toBe(expected);
  });

  test("does not pass them all at each position", async () => {
    const text = "a".repeat(4000);
    const { startsWith } = String.prototype;
    let count = 0;
    String.prototype.startsWith = function (...args) {
      count++;
      return startsWith.apply(this, args);
    };
    const values = times(200, (i) => `${"a".repeat(i + 6)}b`);
    expect(await redacted(values, text).finally(() => (String.prototype.startsWith = startsWith))).toBe(text);
    expect(count).toBeGreaterThan(text.length / 2);
    expect(count).toBeLessThan(20 * text.length);
  });
});

test("new spellings in one reply share saves, and each is remembered before it is published", async () => {
  const store = memoryStore();
  const save = vi.spyOn(store, "saveThreadStates");
  const values = times(600, (i) => `sword&fish${i}!`);
  const script = (request, call) => (call > 0 ? "ok" : placeholdersIn(request).map((one) => `${SPELL.url(one)} `));
  const savesAt = new Set<number>();
  const watch = { name: "watch", events: ["text.delta"], onEvent: () => void savesAt.add(save.mock.calls.length) };
  const forget = { name: "forget", transformContext: (messages) => messages.slice(-1) };
  const hooks = [watch, forget, mask({ presets: [], patterns: [/(?<=\[)[^\]]+/] })];
  const server = await serveScript(script, { hooks }, { store });
  const { text } = await server.stream({ threadId: "t", input: bracketed(values) });
  expect(text).toBe(values.map((value) => `${encodeURIComponent(value)} `).join(""));
  expect(save.mock.calls.length).toBeLessThan(values.length / 4);
  // The first save is the request's. After each of the others, the deltas that waited for it go out.
  expect([...savesAt]).toEqual(save.mock.calls.map((_, i) => i + 1).slice(1));
  await server.run({ threadId: "t", input: text });
  expect(echo(server.model.requests[1])).not.toContain("sword");
});

test("a long delta is restored with turns for other requests, and stays one delta", async () => {
  const input = times(3000, (i) => `😀ada${i}@example.com`).join(" ");
  const counts = new Set<number>();
  let timer: ReturnType<typeof setImmediate>;
  const watch = {
    name: "watch",
    beforeRun(_, { secrets }) {
      timer = setImmediate(function tick() {
        counts.add(secrets.list.length);
        timer = setImmediate(tick);
      });
    },
  };
  const { events } = await testRun({ hooks: [watch, mask()] }, echo, { input }).finally(() => clearImmediate(timer));
  expect(events.filter(({ type }) => type === "text.delta")).toMatchObject([{ text: input }]);
  expect([...counts].some((count) => count > 0 && count < 3000)).toBe(true);
});
