import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { RUNTIMES, runCli, startCli } from "../support/cli.ts";

const module = (rest: string) =>
  `import { demoModel } from "hookline";\nexport default { agents: { a: { model: demoModel() } }, ${rest} };`;

const MISTAKES: [name: string, config: string | undefined, message: RegExp][] = [
  ["a missing module", undefined, /no startup module at hookline\.config\.ts.*hookline init/],
  ["a misspelt point", module('hooks: [{ name: "h", onEvnt() {} }]'), /hooks\[0\]\.onEvnt.*did you mean "onEvent"/],
  ["a duplicate name", module('hooks: [{ name: "h" }, { name: "h" }]'), /hooks\[1\]\.name: duplicate hook name "h"/],
  ["no default export", "export const config = {};", /hookline\.config\.ts: has no default export/],
  ["a syntax error", "\nexport default { agents: ;", /hookline\.config\.ts:2: /],
  ["a module that throws", '\n\nthrow new Error("no key");', /hookline\.config\.ts:3: no key/],
  ["a missing import", 'import "./absent.ts";', /absent\.ts/],
];

describe.concurrent.for(RUNTIMES)("startup on %s", (runtime) => {
  test.for(MISTAKES)("%s gets one message", async ([, config, message], { onTestFinished }) => {
    const { code, stdout, stderr, cwd } = await runCli(["serve", "--port", "0"], { runtime, config, onTestFinished });
    expect({ code, stdout }).toEqual({ code: 1, stdout: "" });
    expect(stderr).toMatch(message);
    expect(stderr).toMatch(/^hookline: /);
    expect(stderr).not.toMatch(/^\s+at /m);
    expect(existsSync(join(cwd, ".hookline"))).toBe(false);
  });

  test("a busy port leaves the database alone, and a busy database is refused", async ({ onTestFinished }) => {
    const options = { runtime, config: module(""), onTestFinished };
    const first = await startCli(options);
    const { port } = new URL(first.url);
    const samePort = await runCli(["serve", "--port", port], options);
    expect(samePort).toMatchObject({
      code: 1,
      stderr: `hookline: cannot listen on 127.0.0.1:${port}: the port is already in use. Choose another with --port\n`,
    });
    expect(existsSync(join(samePort.cwd, ".hookline"))).toBe(false);

    const sameDatabase = await runCli(["serve", "--port", "0"], { ...options, cwd: first.cwd });
    expect(sameDatabase).toMatchObject({ code: 1, stderr: expect.stringMatching(/^hookline: .* is in use by .*\n$/) });
  });
});
