import fc from "fast-check";
import { expect, test } from "vitest";
import { FrameTooLarge, sseParser } from "../../src/util/sse.ts";
import { cutBytes } from "../models/support.ts";

function parse(text: string, sizes: number[], limit?: number): string[][] {
  const frames: string[][] = [];
  cutBytes(text, sizes).forEach(sseParser((...frame) => frames.push(frame), limit));
  return frames;
}

const message = (data: string, id = "") => [data, "message", id];

test.each([
  ["fields", "id: 3\nevent: a\ndata: x\n\n", [["x", "a", "3"]]],
  ["the type resets and the id stays", "id: 3\nevent: a\ndata: x\n\ndata: y\n\n", [["x", "a", "3"], message("y", "3")]],
  ["data lines join", "data: a\ndata\ndata:b\n\n", [message("a\n\nb")]],
  ["only one space is dropped", "data:  a: b\n\n", [message(" a: b")]],
  [
    "every line ending",
    "data: a\r\n\r\ndata: b\r\rdata: c\r\ndata: d\n\n",
    [message("a"), message("b"), message("c\nd")],
  ],
  ["one BOM, at the start", "\uFEFFdata: \uFEFFé😀\n\n\uFEFFdata: b\n\n", [message("\uFEFFé😀")]],
  ["comments and unknown fields", ": ping\n\nretry: 1\ndatum: x\ndata2: y\ndata: a\n\n", [message("a")]],
  ["a block without data", "event: a\nid: 1\n\ndata:\n\n", [message("", "1")]],
  ["an id with NUL", "id: 1\nid: \0\ndata: a\n\n", [message("a", "1")]],
  ["an unfinished block", "data: a\n\ndata: b\n", [message("a")]],
])("%s", (_, text, frames) => {
  for (const size of [1, 2, 3, 1000]) expect(parse(text, [size])).toEqual(frames);
});

test("any text, however it is cut, gives what a plain reading of the standard gives", () => {
  const piece = fc.constantFrom(
    "data: ",
    "\ndata",
    "\nevent:",
    "\nid:",
    ":",
    " ",
    "\n",
    "\n\n",
    "\r",
    "\r\n",
    "é",
    "😀",
    "x",
  );
  let frames = 0;
  fc.assert(
    fc.property(
      fc.array(piece, { size: "medium" }),
      fc.array(fc.integer({ min: 1, max: 20 }), { minLength: 1 }),
      (pieces, sizes) => {
        const text = pieces.join("");
        const expected: string[][] = [];
        let [data, event, id] = [[] as string[], "", ""];
        for (const line of text.split(/\r\n|\r|\n/).slice(0, -1)) {
          const [, name, value = ""] = /^([^:]*)(?:: ?(.*))?$/.exec(line)!;
          if (name === "data") data.push(value);
          if (name === "event") event = value;
          if (name === "id") id = value;
          if (line !== "") continue;
          if (data.length) expected.push([data.join("\n"), event || "message", id]);
          [data, event] = [[], ""];
        }
        frames += expected.length;
        expect(parse(text, sizes)).toEqual(expected);
      },
    ),
    { seed: 1, numRuns: 3000 },
  );
  expect(frames).toBeGreaterThan(3000);
});

test.each([1, 7, 1000])("the limit is on the bytes of each frame, in reads of %i", (size) => {
  const frame = `data: ${"é".repeat(20)}\n\n`;
  expect(parse(frame.repeat(10), [size], 47)).toHaveLength(10);
  expect(() => parse(frame, [size], 46)).toThrow(FrameTooLarge);
  expect(() => parse("x".repeat(48), [size], 47)).toThrow(FrameTooLarge);
  expect(() => parse("data: a\n".repeat(10), [size], 47)).toThrow(FrameTooLarge);
});

test("a huge frame may arrive in tiny reads", () => {
  const data = "x".repeat(8_000_000);
  expect(parse(`data: ${data}\n\n`, [32])[0]![0] === data).toBe(true);
});
