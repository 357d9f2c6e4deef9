import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { type BodyReader, readAhead } from "../../src/models/transport/read-ahead.ts";

/** A body that gives one piece a read, as Deno's does, and then ends or fails. */
function bodyOf(pieces: string[], failure?: Error) {
  const body = new ReadableStream({
    type: "bytes",
    pull(controller) {
      const piece = pieces.shift();
      if (piece !== undefined) return controller.enqueue(new TextEncoder().encode(piece));
      if (failure) return controller.error(failure);
      controller.close();
      controller.byobRequest?.respond(0);
    },
  });
  const reader = readAhead(body) as BodyReader;
  return async () => {
    const { value } = await reader.read();
    await nextTurn();
    return value && new TextDecoder().decode(value);
  };
}

test("what comes while the reader is busy is given in one read, and before a failure", async () => {
  const read = bodyOf(["a", "b", "c", "d"], new Error("reset"));
  expect((await read())! + (await read())).toBe("abcd");
  await expect(read()).rejects.toThrow("reset");
});

test("a reader that stops holds the body back, and loses nothing", async () => {
  const pieces = Array.from({ length: 100 }, (_, i) => `${i} `.repeat(i % 10 ? 3000 : 20_000));
  const whole = pieces.join("");
  const read = bodyOf(pieces);
  let text = (await read())!;
  expect(pieces.length).toBeGreaterThan(80);
  for (let more = await read(); more !== undefined; more = await read()) text += more;
  expect(text === whole).toBe(true);
});

test("a body that is not a byte stream is left to its default reader", () => {
  const body = new ReadableStream<Uint8Array>();
  expect(readAhead(body)).toBeUndefined();
  expect(body.locked).toBe(false);
});
