import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { api } from "../support/api.ts";
import { project, RUNTIMES, spawnCli } from "../support/cli.ts";

const config = `
import { demoModel } from "hookline";
import { word } from "./word.ts";
export default { agents: { main: { model: demoModel(), hooks: [{ name: "say", beforeRun: () => ({ respond: word }) }] } } };`;

test.each(RUNTIMES)("%s: --watch waits out a mistake, restarts and stops", { timeout: 60_000 }, async (runtime) => {
  const cwd = project();
  const save = (text: string) => {
    writeFileSync(join(cwd, "draft"), text);
    renameSync(join(cwd, "draft"), join(cwd, "word.ts"));
  };
  save("export const word = ;");
  const cli = spawnCli(["serve", "--watch", "--port", "0", "--db", ":memory:"], { runtime, cwd, config });
  onTestFinished(async () => void (await cli.kill("SIGTERM")));
  await cli.printed(/waiting for a change/);

  let url = "";
  for (const [i, word] of ["one", "two"].entries()) {
    save(`export const word = "${word}";`);
    await cli.printed(new RegExp(`("msg":"listening".*\\n[^]*){${i + 1}}`));
    url = cli.logs().findLast(({ msg }) => msg === "listening").url;
    expect((await api(url).run()).body.output).toBe(word);
  }
  expect(await cli.kill("SIGTERM")).toBe(0);
  await expect(fetch(`${url}/healthz`)).rejects.toThrow();
});
