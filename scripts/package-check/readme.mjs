// Follows the README in a project that has installed the package, with that package's CLI in place of the clone's.
import assert from "node:assert/strict";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { curl, expectConsole, run, textOf, withServer } from "./tools.mjs";

export async function runReadme(root, cwd, cli) {
  const readme = readFileSync(join(root, "README.md"), "utf8");
  const blocks = (language) => [...readme.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, "gms"))];
  const lines = blocks("sh").flatMap(([, code]) => code.split("\n"));

  /** The README's line that matches, as a command. It is given `cli` as its arguments. */
  function command(pattern, edit = (line) => line) {
    const line = lines.find((line) => pattern.test(line));
    assert.ok(line, `the README has no line like ${pattern}`);
    return ["sh", "-c", edit(line.replace("npx bun src/cli.ts", 'exec "$@"')), "sh", ...cli];
  }

  for (const name of ["gateway.ts", ".hookline"]) rmSync(join(cwd, name), { recursive: true, force: true });
  writeFileSync(join(cwd, "hookline.config.ts"), blocks("ts")[0][1]);
  await withServer(cwd, [...cli, "serve", "--port", "0"], (url) => {
    function aim(line) {
      assert.match(line, / localhost:8787\//, "this line would not reach the server that was started for it");
      return line.replace("localhost:8787", url);
    }
    const ask = (pattern) => textOf(run(cwd, command(pattern, aim)));
    assert.match(ask(/^curl.*hello/), /YOU SAID: HELLO/);
    assert.match(ask(/^curl.*my key/), /MY KEY IS \[REDACTED\]/);
    expectConsole(url);
  });
  assert.match(run(cwd, command(/ check /)), /stayed in/);

  // With no provider's key, the gateway answers with the demo model.
  run(cwd, command(/ init --gateway /));
  const gateway = command(/ serve .*gateway/, (line) => `${line.replace(/^\w+=\S+ /, "")} --port 0`);
  await withServer(cwd, gateway, (url) => {
    const body = { model: "claude-any", max_tokens: 100, messages: [{ role: "user", content: "ada@example.com" }] };
    assert.match(curl(`${url}/v1/messages`, "-d", JSON.stringify(body)), /You said: ada@example\.com/);
  });

  cpSync(join(root, "examples/mail.ts"), join(cwd, "examples/mail.ts"));
  const denied = run(
    cwd,
    command(/mail\.ts/, (line) => `echo n | ${line} 2>&1`),
  );
  assert.match(denied, /Sent to bob@partner\.example.*needs approval.*sendMail denied.*\[link removed\]/s);
}
