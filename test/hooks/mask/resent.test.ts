// @isolate: it replaces the clock, and fills the notes that all hooks of a process share.
import { type Hook, mask, redact } from "hookline";
import { afterEach, describe, expect, test, vi } from "vitest";
import { NoteKind, notebookOf } from "../../../src/builtins/detector/notes.ts";
import { Scan } from "../../../src/builtins/detector/scan.ts";
import { KnownValues } from "../../../src/builtins/mask/known-values.ts";
import { serveScript } from "../../support/app.ts";
import { PASSWORD, untagged } from "./support.ts";

const TOKEN = "ghp_Zx81Qw7Lm2Vb9Kd4Rt6Yp0Hs3Nc5Jf1Ag8Ue";

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

/** Gives a function that sends a history, and gives what the model was sent of it and what the store has. */
async function client(hooks: Hook[]) {
  const auth = ({ headers }) => ({ tenant: "shop", user: headers.get("authorization").slice(7), role: "admin" });
  const server = await serveScript(() => "", { hooks }, { auth });
  return async (texts: string[], { user = "ann", ...more } = {}) => {
    const { body } = await server.as(user).run({ input: texts.map((content) => ({ role: "user", content })), ...more });
    const sent = server.model.requests.at(-1).messages.map(({ content }) => content);
    const { data: items } = await server.as(user).get(`/v1/threads/${body.threadId}/items`);
    return { sent, plain: sent.map(untagged), stored: items.map(({ text }) => text) };
  };
}

test("a history that comes again is not read again, except for another user", async () => {
  const send = await client([mask(), redact()]);
  const history = [`Use ${TOKEN}`, `${"const a = 1;\n".repeat(999)}password=${PASSWORD}`, `Is ${PASSWORD} right?`];
  const first = await send(history);
  expect(first.plain[2]).toBe("Is <SECRET> right?");

  const spies = [vi.spyOn(Scan.prototype, "push"), vi.spyOn(KnownValues.prototype, "find")];
  const read = () => new Set(spies.flatMap(({ mock }) => mock.calls.map(([text]) => text)));
  const second = await send([...history, "And now?"]);
  expect(read()).toEqual(new Set(["And now?"]));
  expect(second.sent).toEqual([...first.sent, "And now?"]);
  expect(second.stored).toEqual([...first.stored, "And now?"]);
  expect(second.stored[0]).toBe("Use [REDACTED]");

  expect((await send(history, { user: "bob" })).sent).not.toEqual(first.sent);
  expect(read()).toContain(history[0]);
});

test("a new value has only those texts searched again that hold it", async () => {
  const send = await client([mask()]);
  const history = [`Use ${TOKEN}`, "Nothing here", `Is ${PASSWORD} right?`];
  await send(history);
  const find = vi.spyOn(KnownValues.prototype, "find");
  const { plain } = await send([...history, `password=${PASSWORD}`]);
  expect(plain).toEqual(["Use <GITHUB_TOKEN>", "Nothing here", "Is <SECRET> right?", "password=<SECRET>"]);
  expect(find.mock.calls.map(([text]) => text)).toEqual([history[2], `password=${PASSWORD}`]);
});

test("whatever was searched for before, a text is masked as it is for a user with no notes", async () => {
  let values = [];
  const send = await client([mask({ values: () => values })]);
  const texts = ["ab abc abcd", "xbcdx cde", "de", "bcd ab"];
  const all = ["ab", "abc", "bcd", "cde", "abcd", "de"];
  for (let turn = 0; turn < 40; turn++) {
    values = all.filter((_, i) => (turn * 37) & (1 << i));
    const history = texts.filter((_, i) => i === 0 || (turn + i) % 3 > 0);
    expect((await send(history)).plain).toEqual((await send(history, { user: `new${turn}` })).plain);
  }
});

test("a text is masked by what this request knows, and not by what an earlier one did", async () => {
  const send = await client([mask()]);
  const text = `Is ${PASSWORD} right?`;
  const other = `password=${PASSWORD.replace("X", "Y")}`;
  expect((await send([text, other])).plain[0]).toBe(text);
  expect((await send([text, `password=${PASSWORD}`], { threadId: "t" })).plain[0]).toBe("Is <SECRET> right?");
  expect((await send([text, other])).plain[0]).toBe(text);
  for (let turn = 0; turn < 3; turn++)
    expect((await send([text], { threadId: "t" })).sent.join()).not.toContain(PASSWORD);
  expect((await send([text])).plain[0]).toBe(text);
});

test.each([
  ["values", (word) => ({ values: () => [word()] })],
  [
    "detect",
    (word) => ({ detect: (text) => [{ start: text.indexOf(word()), end: text.indexOf(word()) + 3, rule: "values" }] }),
  ],
  ["verify", (word) => ({ patterns: [{ name: "values", pattern: /\w+/, verify: ({ text }) => text === word() }] })],
])("%s is asked again in each run", async (_, options) => {
  let word = "Ada";
  const send = await client([mask(options(() => word))]);
  expect((await send(["Ada met Bob"])).plain).toEqual(["<VALUES> met Bob"]);
  word = "Bob";
  expect((await send(["Ada met Bob"])).plain).toEqual(["Ada met <VALUES>"]);
});

test("what one hook found in a text is not taken for what another would", async () => {
  const text = "Ask ada@example.com about plan 9";
  expect((await (await client([redact()]))([text])).stored).toEqual([text]);
  expect((await (await client([redact({ patterns: [/plan \d/] }), mask()]))([text])).plain).toEqual([
    "Ask <EMAIL> about plan 9",
  ]);
});

describe("notes", () => {
  const kind = new NoteKind<string>();
  const notes = notebookOf({ tenant: "t", user: "ann", canApprove: false });
  /** Takes notes on `count` other texts, of 2 MB each. */
  const crowd = (name: string, count: number) => {
    for (let i = 0; i < count; i++) notes(`${name}${i}`.padEnd(1_000_000));
  };

  test("are dropped once others have taken their room, unless they are in use", () => {
    for (const text of ["idle", "busy"]) kind.set(notes(text), "found", 0);
    for (const name of ["a", "b", "c"]) {
      expect(kind.get(notes("busy"))).toBe("found");
      crowd(name, 15);
    }
    expect(kind.get(notes("idle"))).toBeUndefined();
  });

  test("are gone ten minutes after their last use", () => {
    vi.useFakeTimers();
    // This begins a generation, and with it a timer that is faked.
    crowd("d", 20);
    for (const text of ["early", "late"]) kind.set(notes(text), "found", 0);
    vi.advanceTimersByTime(4 * 60_000);
    expect(kind.get(notes("early"))).toBe("found");
    vi.advanceTimersByTime(6 * 60_000);
    expect(kind.get(notes("late"))).toBeUndefined();
  });
});
