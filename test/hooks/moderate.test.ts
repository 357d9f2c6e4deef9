import { expect, test } from "vitest";
import { type ModerateOptions, moderate } from "../../src/builtins/moderate.ts";
import { HookError } from "../../src/hooks/errors.ts";
import type { TextFilter } from "../../src/hooks/types.ts";

function open(options: ModerateOptions, channel = "text", signal = new AbortController().signal): TextFilter {
  return moderate(options).onText!({ channel, signal } as never) as TextFilter;
}

test.each([
  [{}, ["Pi is 3.14. ", 'She said "Why?" ', "A list\n", "\nThe end"]],
  [{}, ["你好。", "元気？", "はい"]],
  [{}, ["สวัสดีครับ ", "ขอบคุณ"]],
  [{ maxHold: 4 }, ["abcd", "efg😀", "😀😀", "h"]],
  [{ unit: "block" as const }, ["One. Two.\nThree."]],
])("with %o checks the units %j for any chunking", async (options, units) => {
  const text = units.join("");
  for (let size = 1; size <= text.length; size++) {
    const seen: string[] = [];
    const filter = open({ ...options, check: async (unit) => void seen.push(unit) });
    let released = "";
    for (let i = 0; i < text.length; i += size) {
      released += await filter.push(text.slice(i, i + size));
      expect(released).toBe(seen.join(""));
    }
    expect(released + (await filter.flush())).toBe(text);
    expect(seen).toEqual(units);
  }
});

test.each([
  [true, "Raw. "],
  ["", ""],
  ["New. ", "New. "],
  [{ replace: "New. " }, "New. "],
])("the verdict %j releases %j", async (verdict, expected) => {
  expect(await open({ check: () => verdict }).push("Raw. ")).toBe(expected);
});

test.each([
  [{ block: "rude" }, "rude"],
  [{ block: "rude", replace: "x" }, "rude"],
  [false, "blocked by moderation"],
])("the verdict %j ends the run in public", async (verdict, reason) => {
  await expect(open({ check: () => verdict }).push("Raw. ")).rejects.toEqual(new HookError(reason));
});

test.each([null, 1, {}, { block: "" }, { flagged: true }])("the verdict %j fails closed", async (verdict) => {
  await expect(open({ check: () => verdict as never }).push("Raw. ")).rejects.toThrow("check must return");
});

test("asks nothing more once the run is cancelled", async () => {
  const controller = new AbortController();
  const filter = open({ check: () => controller.abort(new Error("cancelled")) }, "text", controller.signal);
  await expect(filter.push("One. Two. ")).rejects.toThrow("cancelled");
});

test("guards what the model says, unless told otherwise", () => {
  const check = () => true;
  expect(open({ check }, "reasoning")).toBeDefined();
  expect(open({ check }, "input")).toBeUndefined();
  expect(open({ check, channels: ["input"] }, "input")).toBeDefined();
  expect(() => moderate({} as never)).toThrow("check: expected a function");
});
