import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/cli.ts";
import { typeErrors } from "../support/compile.ts";

test("the types accept the examples and right hooks, and refuse wrong ones", async () => {
  const examples = readdirSync(join(ROOT, "examples")).map((name) => join(ROOT, "examples", name));
  expect(await typeErrors([join(ROOT, "test/types/hooks.ts"), join(ROOT, "hookline.config.ts"), ...examples])).toBe("");
});
