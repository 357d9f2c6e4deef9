import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { ROOT, runCli } from "../support/cli.ts";

const read = (path: string) => readFileSync(join(ROOT, path), "utf8");
const unique = (names: string[]) => [...new Set(names)].sort();
const { exports } = JSON.parse(read("package.json"));

// A line may be added to the snapshot, with `npm test -- -u`. One that was released is never removed or changed.
// The shapes on the wire are held by openapi.yaml in the same way, and the types by types.txt (see test/types).
test("the public API is as it was released", async () => {
  const sections: Record<string, string[]> = {};
  for (const [subpath, { bun: source }] of Object.entries(exports).filter(([, entry]) => entry.bun)) {
    const values = Object.keys(await import(join(ROOT, source)));
    const named = [...read(source).matchAll(/\{([^}]*)\}/g)].flatMap(([, list]) => list.match(/\w+(?=,|\s*$)/g));
    sections[`hookline${subpath.slice(1)}`] = unique(
      named.map((name) => (values.includes(name) ? name : `type ${name}`)),
    );
    expect(named).toEqual(expect.arrayContaining(values));
  }

  const { app } = await serveScript([]);
  sections.routes = unique(
    app.app.routes.filter(({ method }) => method !== "ALL").map(({ method, path }) => `${path} ${method}`),
  );
  for (const command of ["serve", "init", "check", "run"]) {
    const { stdout } = await runCli([command, "--help"]);
    sections[`hookline ${command} --help`] = unique(stdout.match(/--[a-z-]+|\b(HOOKLINE_\w+|PORT)\b/g) ?? []);
  }

  const text = Object.entries(sections).map(
    ([title, lines]) => `${title}\n${lines.map((line) => `  ${line}\n`).join("")}`,
  );
  await expect(text.join("\n")).toMatchFileSnapshot("api.txt");
});

test("deno.json exports the same sources as package.json", () => {
  const sources = Object.entries(exports).flatMap(([subpath, { bun }]) => (bun ? [[subpath, bun]] : []));
  expect(JSON.parse(read("deno.json")).exports).toEqual(Object.fromEntries(sources));
});
