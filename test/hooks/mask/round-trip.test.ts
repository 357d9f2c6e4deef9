import { mask } from "hookline";
import { testRun } from "hookline/testing";
import { expect, test } from "vitest";
import { spyTool } from "../../support/tools.ts";
import { cuts, placeholdersIn } from "./support.ts";

const VALUES = ['O"Brien', "C:\\new\\u003c", "two\nlines", "$& <b> $1", "😀 Zoë", "ada@example.com"];
const FILLERS = [
  " ",
  "<",
  "<<",
  ">",
  "\\",
  '"',
  "\\u003c",
  "<EMAIL_",
  "<VALUES_00",
  "<EMAIL_000000>",
  "é😀",
  "\n",
  " and ",
];

/** The Park-Miller generator. */
function picker(seed: number) {
  let state = seed * 7919;
  return <T>(from: T[]) => {
    state = (state * 48_271) % 2_147_483_647;
    return from[state % from.length];
  };
}

/** As servers written in Go write JSON. */
const escapeAngles = (json: string) => json.replaceAll("<", "\\u003c").replaceAll(">", "\\u003E");

test.each([1, 2, 3, 4, 5, 6])(
  "every cut of text, reasoning and arguments is restored exactly (seed %i)",
  async (seed) => {
    const pick = picker(seed);
    const parts = VALUES.map((_, i) => [pick(FILLERS), VALUES[(i + seed) % VALUES.length], pick(FILLERS)]).slice(0, 3);
    const original = parts.flat().join("");
    const act = spyTool(() => "ok");
    const sent = [];

    // One step for each cut of the text, and in the first step one call for each cut of the arguments.
    const { items, run } = await testRun(
      { hooks: [mask({ values: VALUES })], tools: { act }, maxSteps: 500 },
      ({ messages }, step) => {
        const masked = messages[0].content;
        const deltas = cuts(masked)[step];
        if (!deltas) return "Done.";
        sent.push(masked);
        const json = JSON.stringify({ [masked]: masked });
        const pieces = step === 0 ? cuts(seed % 2 ? json : escapeAngles(json)) : [json.split("")];
        return { reasoning: deltas, text: deltas, calls: pieces.map((cut) => ({ name: "act", arguments: cut })) };
      },
      { input: original },
    );

    expect(run.output).toBe("Done.");
    expect(new Set(sent).size).toBe(1);
    expect(placeholdersIn(sent[0]).length).toBeGreaterThanOrEqual(3);
    for (const [, value] of parts) expect(sent[0]).not.toContain(value);
    const said = items.filter((item) => "text" in item && item.text !== "Done.").map((item) => item.text);
    expect(said).toEqual(Array(1 + 2 * sent.length).fill(original));
    expect(act.run.mock.calls.length).toBeGreaterThan(2 * sent.length);
    for (const [input] of act.run.mock.calls) expect(input).toEqual({ [original]: original });
  },
  30_000,
);

test("holds back only what could still become a placeholder", async () => {
  const { events } = await testRun(
    { hooks: [mask()] },
    (request) => {
      const [placeholder] = placeholdersIn(request);
      return ["a <", "b <EM", "U ", placeholder.slice(0, -1), ">", " <E"];
    },
    { input: "ada@example.com" },
  );
  const deltas = events.filter(({ type }) => type === "text.delta").map(({ text }) => text);
  expect(deltas).toEqual(["a ", "<b ", "<EMU ", "ada@example.com", " ", "<E"]);
});
