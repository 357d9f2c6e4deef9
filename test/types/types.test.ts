// Most of the compiler's time goes to the source and its dependencies, so one run checks all that is written against
// them. Only the support chat is left to its own test, since it has dependencies and a JSX library of its own.
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { publicDeclarations } from "../release/declarations.ts";
import { suiteCleanUps } from "../support/app.ts";
import { project, ROOT, runCli } from "../support/cli.ts";
import { blocks, inFolder, install, read, snippets } from "../support/manual.ts";

const onTestFinished = suiteCleanUps();
const cwd = project(onTestFinished);
const outDir = join(cwd, "declarations");
let compiled: { status: number | null; stdout: string };

beforeAll(async () => {
  await runCli(["init", "--gateway"], { cwd, onTestFinished });
  const manual = [...snippets, ...blocks("README.md", "ts").map((code, i) => [`README.md ${i + 1}`, code])];
  const examples = ["", "/extract", "/cloudflare"].flatMap((folder) => inFolder(`examples${folder}`, ".ts"));
  const files = [
    join(cwd, "hookline.config.ts"),
    ...manual.map(([name, code]) => install(code, cwd, `${name.replace(/\W/g, "-")}.ts`).file),
    ...["hookline.config.ts", ...examples, ...inFolder("test/types", ".ts")]
      .filter((path) => !path.endsWith(".test.ts"))
      .map((path) => join(ROOT, path)),
  ];
  const compilerOptions = {
    emitDeclarationOnly: true,
    removeComments: true,
    rootDir: "/",
    outDir,
    typeRoots: [join(ROOT, "node_modules")],
    paths: { hookline: [join(ROOT, "src/index.ts")], "hookline/*": [join(ROOT, "src/*.ts")] },
  };
  // It inherits `include`, which is the source.
  const config = { extends: join(ROOT, "tsconfig.json"), compilerOptions, files };
  writeFileSync(join(cwd, "tsconfig.json"), JSON.stringify(config));
  compiled = spawnSync(join(ROOT, "node_modules/.bin/tsc"), ["-p", cwd], { encoding: "utf8" });
}, 180_000);

test("the source, the starters, the examples, the manual's code and right hooks compile, and wrong hooks do not", () => {
  expect(compiled.stdout).toBe("");
  expect(compiled.status).toBe(0);
});

// Read a change to this snapshot as a user's compiler would: what compiled against a release must still compile.
test("the public types are as they were released", async () => {
  const entries = Object.values(JSON.parse(read("package.json")).exports).flatMap(({ bun }) => bun ?? []);
  await expect(publicDeclarations(entries, join(outDir, ROOT, "src"))).toMatchFileSnapshot("../release/types.txt");
});
