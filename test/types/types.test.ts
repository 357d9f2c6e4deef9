import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/cli.ts";
import { typeErrors } from "../support/compile.ts";

test("the types accept the examples and right hooks, and refuse wrong ones", async () => {
  // The support chat has dependencies of its own, and is checked by its own test.
  const examples = ["examples", "examples/extract"].flatMap((folder) =>
    readdirSync(join(ROOT, folder)).flatMap((name) => (name.endsWith(".ts") ? join(ROOT, folder, name) : [])),
  );
  expect(await typeErrors([join(ROOT, "test/types/hooks.ts"), join(ROOT, "hookline.config.ts"), ...examples])).toBe("");
});
