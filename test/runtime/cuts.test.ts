import { mapRequestText, mask, redact } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { calling, spyTool } from "../support/tools.ts";

const BODY = "Zq7Xw2Kp9Lm4Vb8Nc3Rt6Hy1Jd5Fg0SaQe8U";
const TOKEN = `ghp_${BODY}`;
const PIECES = new RegExp(Array.from({ length: 32 }, (_, i) => BODY.slice(i, i + 5)).join("|"));
/** These move the cut through a token, so that some fall inside it whatever the limit is. */
const PADDINGS = [0, 7, 14, 21, 28, 35];
const tokens = (padding: number, count: number, between = " ") =>
  `${".".repeat(padding)} ${`${TOKEN}${between}`.repeat(count)}`;

/** A user's own mask, which has no `findSecrets`. */
const plainMask = {
  name: "plain",
  async *aroundModel(request, next) {
    yield* next(await mapRequestText(request, (text) => text.replace(/ghp_\w{36}/g, "<KEY>")));
  },
};

describe.each([
  ["mask()", mask(), "/"],
  ["a user's mask", plainMask, " "],
])("nothing is cut before %s has seen it", (_, hook, between) => {
  test.each([30, 3000])("a result of %i tokens, in its own run or the next", async (count) => {
    for (const padding of PADDINGS) {
      const agent = { hooks: [hook], tools: { act: spyTool(() => tokens(padding, count, between)) } };
      const limits = { toolResultBytes: count === 30 ? 500 : 50_000 };
      const server = await serveScript([calling("act"), "Done.", "Yes."], agent, { limits });
      const { of } = await server.stream({ threadId: "t" });
      await server.run({ threadId: "t" });
      expect(of("tool.result")[0].output).toMatch(/ghp_.*\n\[truncated/);
      expect(of("tool.result")[0].output.length).toBeLessThanOrEqual(limits.toolResultBytes);
      expect(server.model.requests).toHaveLength(3);
      expect(JSON.stringify(server.model.requests)).not.toMatch(PIECES);
    }
  });

  test("a long summary, at either end of what is left out", async () => {
    for (const padding of PADDINGS) {
      const summary = `A${tokens(padding, 100, between)}${".".repeat(padding)}`;
      const compaction = { maxTokens: 100, keepLast: 1, model: scriptedModel(() => summary) };
      const server = await serveScript(() => "Yes.", { hooks: [hook], compaction });
      for (const input of ["word ".repeat(100), "And?"]) await server.run({ threadId: "t", input });
      expect(server.model.requests[1].messages[0].content).toContain("[truncated");
      expect(JSON.stringify(server.model.requests)).not.toMatch(PIECES);
    }
  });
});

/** More values than a thread remembers. */
const MANY = Array.from({ length: 2100 }, (_, i) => ({ password: `Xk7qPz93-${i}-mWv2Lr` }));

describe.each([
  ["a sibling", (log) => ({ env: [{ value: BODY, name: "DB_PASSWORD" }], log })],
  ["the key of its list", (log) => ({ password: [BODY], log })],
  ["a key that is cut off", (log) => ({ command: `login ${BODY}`, log, password: BODY })],
  ["a label, though it is a word", (log) => ({ env: [{ value: "swordfish", name: "DB_PASSWORD" }], log })],
  ["its place, though it is long", (log) => ({ password: [BODY.repeat(150)], log, more: log })],
  ["its place before many others", (log) => ({ password: [BODY], log, more: "x ".repeat(40_000), rows: MANY })],
])("a value that is known by %s is masked in a cut result", (_, resultWith) => {
  test.each([
    [100, false],
    [100, true],
    [20_000, false],
    [20_000, true],
  ])("with a log of %i words (the run ends at the result: %s)", async (words, isLast) => {
    const hooks = [mask({ spread: "strong" }), { name: "stop", shouldStopAfterTurn: () => isLast }];
    const agent = { hooks, tools: { act: spyTool(() => resultWith("lorem ".repeat(words))) } };
    const server = await serveScript([calling("act"), "Done.", "Yes."], agent, { limits: { toolResultBytes: 500 } });
    for (const input of ["Go.", "More."]) await server.run({ threadId: "t", input });
    expect(server.model.requests.at(-1).messages[2].output).toContain("[truncated");
    expect(JSON.stringify(server.model.requests)).not.toMatch(new RegExp(`${PIECES.source}|swordfish`));
  });
});

test("readBeforeCut is shown only a result that is too long: its start, and the short members after that", async () => {
  const seen = [];
  const hook = { ...plainMask, findSecrets: () => [], readBeforeCut: (output) => void seen.push(output) };
  const rows = Array(10_000).fill({ a: "b", c: 1 });
  const results = [{ text: "short" }, { rows, more: "long ".repeat(2000), name: "n" }, "long ".repeat(99_999)];
  const agent = { hooks: [hook], tools: { act: spyTool(() => results[server.model.requests.length - 1]) } };
  const script = [...results.map(() => calling("act")), "Done."];
  const server = await serveScript(script, agent, { limits: { toolResultBytes: 500 } });
  await server.run();
  expect(Object.keys(seen[0])).toEqual(["rows", "name"]);
  for (const head of [seen[0], seen[1]]) expect(JSON.stringify(head).length).toBeCloseTo(500 + 64 * 1024, -2);
});

test("a result is not cut inside a secret, so a model that repeats it shows no piece that redact would miss", async () => {
  for (const padding of PADDINGS) {
    const agent = { hooks: [redact()], tools: { act: spyTool(() => tokens(padding, 30)) } };
    const script = ({ messages }, call) => (call === 0 ? calling("act") : messages.at(-1).output);
    const { raw, text } = await (await serveScript(script, agent, { limits: { toolResultBytes: 500 } })).stream();
    expect(text).toContain("[truncated");
    expect(raw).not.toMatch(PIECES);
  }
});

test("a hook's findSecrets that fails, fails the run", async () => {
  const agent = { hooks: [{ ...plainMask, findSecrets: () => "raw" }], tools: { act: spyTool(() => tokens(0, 30)) } };
  const server = await serveScript([calling("act")], agent, { limits: { toolResultBytes: 500 } });
  const { terminal, types } = await server.stream();
  expect([terminal.hook, types.includes("tool.result")]).toEqual(["plain", false]);
});

test("findSecrets has the hook's threadState, whatever other points the hook has", async () => {
  const seen = [];
  const hook = {
    ...plainMask,
    beforeInbound() {},
    beforeRun: (_run, ctx) => void Object.assign(ctx.threadState, { known: true }),
    findSecrets: (_text, ctx) => seen.push(ctx.threadState.known) && [],
  };
  const agent = { hooks: [hook], tools: { act: spyTool(() => tokens(0, 30)) } };
  await (await serveScript([calling("act"), "Done."], agent, { limits: { toolResultBytes: 500 } })).run();
  expect(seen).toEqual([true]);
});
