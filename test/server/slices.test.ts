import { expect, test } from "vitest";
import { serveScript } from "../support/app.ts";

test.each(["", "a"])("a frame that is written in slices keeps every character, after %j", async (start) => {
  const text = start + "😀".repeat(100_000);
  const server = await serveScript([[text]]);
  expect((await server.stream()).text === text).toBe(true);
});
