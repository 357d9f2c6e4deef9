import { expect, test } from "vitest";
import { version } from "../../package.json";
import { runCli } from "../support/cli.ts";

test.concurrent.for([
  [["--version"], version],
  [["--help"], "Usage: hookline COMMAND"],
  [["serve", "--help"], "--drain SECONDS"],
  [["help", "check"], "--secret TEXT"],
  [["init", "-h"], "never overwrites"],
  [["run", "--help"], "hookline run"],
  [["replay", "--help"], "--from DAY"],
] as const)("%j answers", async ([args, text], { onTestFinished }) => {
  expect(await runCli([...args], { onTestFinished })).toMatchObject({ code: 0, stdout: expect.stringContaining(text) });
});

test.concurrent.for([
  [["srve"], 'unknown command "srve"; did you mean "serve"?'],
  [["serve", "--prot", "1"], 'unknown option "--prot"; did you mean "--port"?'],
  [["serve", "--port", "65536"], '--port: "65536" is not a port'],
  [["serve", "--db", "--no-auth"], "--db needs a value"],
  [["serve", "--host="], "--host needs a value"],
  [["serve", "--no-auth=false"], "--no-auth takes no value"],
  [["serve", "--drain", "soon"], '--drain: "soon" is not a number'],
  [["serve", "my.ts"], 'unexpected argument "my.ts"'],
  [["run", "hi", "--url", "http://127.0.0.1:9", "--key", "a\nb"], "cannot be sent in a header"],
  [["check", "--secret", "abc"], "--secret needs at least 6 characters"],
  [["check", "--metadata", "[]"], "--metadata must be a JSON object"],
] as const)("%j is refused in one line", async ([args, text], { onTestFinished }) => {
  const { code, stderr } = await runCli([...args], { onTestFinished });
  expect(code).toBe(1);
  expect(stderr).toMatch(/^hookline: .*\n$/);
  expect(stderr).toContain(text);
});
