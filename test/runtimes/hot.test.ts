import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { api } from "../support/api.ts";
import { COMMANDS, project, runCli, spawnCli } from "../support/cli.ts";
import { PATIENT } from "../support/tools.ts";

/** The first version's model never finishes. Each version also tries to open a second app on its file. */
const source = (version: number) => `
import { createApp } from "hookline";
import { sqliteStore } from "hookline/sqlite";

const model = {
  name: "m",
  async *stream() {
    yield [{ type: "text", text: "version ${version}" }];
    if (${version} === 1) await new Promise(() => {});
    yield [{ type: "finish", reason: "stop" }];
  },
};
const create = () => createApp({ agents: { main: { model, resume: true } }, store: sqliteStore("runs.db") });
const { fetch } = await create();
const second = await create().then(() => "opened", (error) => error.message);
const { port } = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch });
console.log("version ${version} on " + port + ": " + second);
`;

test("under bun --hot a reload takes over the SQLite file and its runs, and nobody else can", async () => {
  const cwd = project();
  const save = (version: number) => writeFileSync(join(cwd, "app.ts"), source(version));
  save(1);
  const bun = spawnCli([], { cwd, command: [COMMANDS.bun[0], "--hot", "--no-clear-screen", "app.ts"] });
  async function serving(version: number) {
    const [, port, second] = await bun.printed(new RegExp(`^version ${version} on (\\d+): (.*)\\n`, "m"));
    expect(second).toContain("in use by another hookline server");
    return api(`http://127.0.0.1:${port}`);
  }
  const first = await serving(1);
  const { id } = (await first.run({ background: true })).body;
  const stream = await first.open();
  await stream.until("text.delta");

  save(2);
  const second = await serving(2);
  expect((await stream.rest()).terminal.code).toBe("interrupted");
  await expect.poll(() => second.get(`/v1/runs/${id}`), PATIENT).toMatchObject({ output: "version 2" });

  save(3);
  expect((await (await serving(3)).run()).body.output).toBe("version 3");
  const other = await runCli([], { cwd, command: [COMMANDS.bun[0], "app.ts"] });
  expect(other.stderr).toContain("in use by another hookline server");
});
