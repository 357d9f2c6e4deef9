import { moderate, redact } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { calling, spyTool } from "../support/tools.ts";

/**
 * Gives the number of turns of the event loop in which `act` called `work`, which keeps the thread for longer than a
 * filter's turn however fast the machine is.
 */
async function turnsAtWork(act: (work: () => undefined) => Promise<unknown>) {
  const turns = new Set<number>();
  let turn = 0;
  let timer = setImmediate(function tick() {
    turn++;
    timer = setImmediate(tick);
  });
  await act(() => {
    turns.add(turn);
    for (const end = performance.now() + 3; performance.now() < end; );
  }).finally(() => clearImmediate(timer));
  return turns.size;
}

/** A hook that gives each piece of a tool's result to `see`, and changes nothing. */
const watching = (see) => ({
  name: "watch",
  onText(ctx) {
    const push = (text) => {
      see(text, ctx);
      return text;
    };
    return ctx.channel === "toolOutput" ? { push, flush: () => "" } : undefined;
  },
});

const returning = (output: unknown, hooks) =>
  testRun({ hooks, tools: { act: spyTool(() => output) } }, [calling("act", {}), "Done."]);

describe("ctx.key", () => {
  test("is the key that a value stands under, through any arrays, and a key itself has none", async () => {
    const seen = [];
    await returning(
      [{ a: "x", b: [1, ["y"], { c: "z" }], name: "n", value: "v" }, "top"],
      [watching((text, { key }) => seen.push(`${key}:${text}`))],
    );
    expect(seen.join(" ").replaceAll("undefined", "")).toBe(
      ":a a:x :b b:1 b:y :c c:z :name name:n :value value:v :top",
    );
  });

  test("is the key as the tool gave it, even if a filter changes that", async () => {
    const keys = [];
    const hooks = [redact({ values: ["inner"] }), watching((_, { key }) => keys.push(key))];
    const { events } = await returning(JSON.parse('{ "inner": "x", "__proto__": "inner" }'), hooks);
    expect(keys).toEqual([undefined, "inner", undefined, "__proto__"]);
    expect(JSON.stringify(events.find(({ type }) => type === "tool.result").output)).toBe(
      '{"[REDACTED]":"x","__proto__":"[REDACTED]"}',
    );
  });
});

describe("large texts", () => {
  const PAGE = `${"plain words ".repeat(400)}hidden `;

  test("a slow filter of the user's lets others in between the strings of a result", async () => {
    // A key and its value may share a turn.
    const turns = await turnsAtWork((work) => returning(["a", { b: "c" }, ["d"], 5], [watching(work)]));
    expect(turns).toBeGreaterThanOrEqual(4);
  });

  test("and between the messages of a long history", async () => {
    const input = Array.from({ length: 9 }, (_, i) => ({ role: i % 2 ? "assistant" : "user", content: `turn ${i}` }));
    const slow = (work) => ({ name: "slow", onText: ({ channel }) => (channel === "input" ? work() : undefined) });
    expect(await turnsAtWork((work) => testRun({ hooks: [slow(work)] }, ["Done."], { input }))).toBe(9);
  });

  describe.each([
    ["a result", (hook) => returning(PAGE.repeat(8), [hook])],
    ["one delta", (hook) => testRun({ hooks: [hook] }, [PAGE.repeat(8)])],
    ["the input", (hook) => testRun({ hooks: [hook] }, ["Done."], { input: PAGE.repeat(8) })],
  ])("while reading %s", (_, run) => {
    test("moderate lets others in", async () => {
      const channels = ["input", "text", "toolOutput"];
      const slow = (work) => moderate({ check: (text) => (text.length > 1000 ? work() : true), channels });
      expect(await turnsAtWork((work) => run(slow(work)))).toBeGreaterThanOrEqual(8);
    });

    test("redact lets others in", async () => {
      const slow = (work) => redact({ values: ["hidden"], replacement: () => work() ?? "gone" });
      expect(await turnsAtWork((work) => run(slow(work)))).toBe(8);
    });
  });

  test("a user's filter is still handed a string whole, before and after one that reads in slices", async () => {
    const pushed = [];
    const text = `${PAGE.repeat(8)}.`;
    const see = (name) => ({ ...watching((piece) => pushed.push(piece)), name });
    const { events } = await returning(text, [see("before"), redact({ values: ["hidden"] }), see("after")]);
    const redacted = text.replaceAll("hidden", "[REDACTED]");
    expect(pushed).toEqual([text, redacted]);
    expect(events.find(({ type }) => type === "tool.result").output).toBe(redacted);
  });

  test("a secret is found wherever a slice ends in it", async () => {
    const texts = Array.from({ length: 12 }, (_, i) => `${"😀".repeat(2043)}${" ".repeat(i)}hidden😀 end`);
    const { events } = await returning(texts, [redact({ values: ["hidden😀"] })]);
    expect(events.find(({ type }) => type === "tool.result").output).toEqual(
      texts.map((text) => text.replace("hidden😀", "[REDACTED]")),
    );
  });

  test("a run that is cancelled reads no more of a long text", async () => {
    let checks = 0;
    const check = async (_, { runId }) => {
      if (++checks === 1) await server.post(`/v1/runs/${runId}/cancel`);
    };
    const server = await serveScript([PAGE.repeat(8)], { hooks: [moderate({ check })] });
    await server.stream();
    expect((await server.get("/v1/runs")).data[0].status).toBe("cancelled");
    expect(checks).toBe(1);
  });
});
