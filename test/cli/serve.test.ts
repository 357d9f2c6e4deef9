import { execFile } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { promisify, stripVTControlCharacters } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { COMMANDS, project, ROOT, runCli, startCli } from "../support/cli.ts";
import { parseFrames } from "../support/frames.ts";
import { startUpstream } from "../support/upstream.ts";

const module = (rest = "") => `
import { demoModel, memoryStore } from "hookline";
const model = demoModel({ delayMs: 0 });
export default async () => ({ agents: { main: { model } }, ${rest} });`;

const SKIPPING = module(`
  agents: { first: { model }, live: { model, modes: ["stream"] } },
  hooks: [{ name: "shout", onEvent() {} }, { name: "cache", aroundRun: (next) => next() }],`);

test("says which routes skip which hooks, with a curl line that works", async () => {
  const { startup } = await startCli({ config: SKIPPING, env: { HOOKLINE_API_KEYS: "k1:acme" } });
  expect(startup).toMatchObject({ auth: true, console: `${startup.url}/console` });
  expect(startup.agents).toMatchObject([
    {
      name: "first",
      hooks: { aroundRun: ["cache"], onEvent: ["shout"] },
      skipped: [
        { mode: "stream", routes: expect.arrayContaining(["/v1/runs/stream"]), hooks: { aroundRun: ["cache"] } },
        { mode: "blocking", routes: expect.arrayContaining(["/v1/runs"]), hooks: { onEvent: ["shout"] } },
      ],
    },
    { name: "live", skipped: [{ mode: "stream" }] },
  ]);
  const env = { PATH: process.env.PATH, HOOKLINE_API_KEY: "k1" };
  const { stdout } = await promisify(execFile)("sh", ["-c", startup.curl], { env });
  expect(parseFrames(stdout).at(-1)!.frame).toMatchObject({ type: "done", status: "completed" });
});

test("is readable on a terminal, where a logged message cannot move the cursor", async () => {
  const cwd = project();
  const failing = `{ name: "bad", beforeRun() { throw new Error("one\\n\\x1b[2Jtwo"); }, onEvent() {} }`;
  writeFileSync(join(cwd, "hookline.config.ts"), module(`hooks: [${failing}], log: { messages: true }`));
  const chunks: Buffer[] = [];
  const raw = () => Buffer.concat(chunks).toString();
  const child = Bun.spawn([...COMMANDS.bun, "serve", "--port", "0"], {
    cwd,
    terminal: { data: (_, bytes) => chunks.push(Buffer.from(bytes)) },
  });
  onTestFinished(() => child.kill("SIGKILL"));
  const screen = () => stripVTControlCharacters(raw());
  await vi.waitFor(() => expect(screen()).toContain("-d '"), 20_000);
  const [, url] = /listening on (\S+)/.exec(screen())!;
  await fetch(`${url}/v1/runs`, { method: "POST", body: '{"input":"hi"}' });
  await vi.waitFor(() => expect(screen()).toMatch(/\d\d:\d\d:\d\d info +run failed runId=run_\w+ agent=main/), 20_000);

  expect(screen()).toMatch(/beforeRun +bad/);
  expect(screen()).toContain("blocking runs skip onEvent of bad");
  expect(screen()).toContain(`${url}/console`);
  expect(screen()).toContain(String.raw`message="one\n\u001b[2Jtwo"`);
  expect(raw()).not.toContain("\x1b[2J");
});

test("takes flags over the environment over the module", async () => {
  const config = module("store: memoryStore()");
  const fromModule = await startCli({ config, env: { HOOKLINE_DB: "" } });
  expect(fromModule.startup.store).toBe("memory");

  const { cwd } = fromModule;
  writeFileSync(join(cwd, "env.ts"), module("agents: { env: { model } }, store: memoryStore()"));
  const env = { HOOKLINE_DB: "env.db", HOOKLINE_CONFIG: "env.ts", HOOKLINE_HOST: "localhost", PORT: "nonsense" };
  const fromEnv = await startCli({ cwd, env });
  expect(fromEnv.startup).toMatchObject({ store: "sqlite env.db", host: "localhost", agents: [{ name: "env" }] });

  const fromFlags = await startCli({
    cwd,
    env,
    db: "flag.db",
    args: ["--config=hookline.config.ts", "--host=127.0.0.1"],
  });
  expect(fromFlags.startup).toMatchObject({ store: "sqlite flag.db", host: "127.0.0.1", agents: [{ name: "main" }] });
  expect(["env.db", "flag.db", ".hookline"].map((name) => existsSync(join(cwd, name)))).toEqual([true, true, false]);
  expect((await runCli(["serve"], { cwd, env })).stderr).toContain('PORT: "nonsense" is not a port');
});

test("keeps runs in .hookline/hookline.db by default", async () => {
  const first = await startCli({ config: module() });
  const { runId } = await first.stream();
  await first.kill("SIGTERM");
  expect(existsSync(join(first.cwd, ".hookline/hookline.db"))).toBe(true);
  const second = await startCli({ cwd: first.cwd });
  expect(await second.get(`/v1/runs/${runId}`)).toMatchObject({ status: "completed" });
});

test("gives entries to the module's own log, and still says where it listens", async () => {
  const server = await startCli({ config: module('log: { write: (entry) => console.error("mine:", entry.msg) }') });
  await server.run();
  await server.printed(/mine: run completed/);
  expect(server.logs().map(({ msg }) => msg)).toEqual(["listening"]);
});

test.each([
  '"postgres://ann:hunter2@127.0.0.1:1/db"',
  "postgres:/ann:hunter2@127.0.0.1:1/db",
  "jdbc:postgresql://127.0.0.1:1/db?password=hunter2",
  "host=127.0.0.1 password=hunter2",
  "ann:hunter2@127.0.0.1:1/db",
])("the database %s is not taken for a file, nor repeated", async (HOOKLINE_DB) => {
  const { code, stdout, stderr } = await runCli(["serve", "--port", "0"], { config: module(), env: { HOOKLINE_DB } });
  expect([code, stderr]).toEqual([1, expect.stringContaining("the database must be")]);
  expect(stdout + stderr).not.toContain("hunter2");
});

test("goes beyond loopback only with auth or --no-auth", async () => {
  // The database is refused before any port is taken, so getting as far as it shows that the host was allowed.
  const args = ["serve", "--port", "0", "--host", "0.0.0.0", "--db", "mysql://user:hunter2@db/x"];
  const config = module();
  const [bare, keyed, waived] = await Promise.all([
    runCli(args, { config }),
    runCli(args, { config, env: { HOOKLINE_API_KEYS: "k1:acme" } }),
    runCli([...args, "--no-auth"], { config }),
  ]);
  expect(bare).toMatchObject({ code: 1, stderr: expect.stringMatching(/refusing to listen on 0\.0\.0\.0.*--no-auth/) });
  for (const { stderr } of [keyed, waived])
    expect(stderr).toMatch(/^hookline: the database must be .* not mysql:\/\/\n$/);
});

test("npm start serves the starter, and SIGTERM to npm reaches the server", async () => {
  const gate = Promise.withResolvers<void>();
  const upstream = await startUpstream([["Your key is ghp_", "a1B2".repeat(9), ". ", { stall: gate.promise }, "Bye."]]);
  onTestFinished(upstream.close);
  // The test runner puts a `node` on the PATH that is really Bun.
  const PATH = process.env
    .PATH!.split(delimiter)
    .filter((folder) => !folder.includes("bun-node"))
    .join(delimiter);
  const server = await startCli({
    command: ["sh", "-c", 'shift; exec npm start -- "$@"', "sh"],
    cwd: ROOT,
    db: ":memory:",
    env: { PATH, OPENAI_BASE_URL: upstream.baseUrl, HOOKLINE_MODEL: "mock" },
  });
  onTestFinished(async () => void (await server.kill("SIGTERM")));
  const stream = await server.open();
  await stream.until("text.delta");
  void server.kill("SIGTERM");
  await server.printed(/shutting down/);
  gate.resolve();
  expect(await stream.rest()).toMatchObject({
    text: "Your key is [REDACTED]. Bye.",
    terminal: { status: "completed" },
  });
  expect(await server.exited).toBe(0);
});

test("init writes a starter that serves the demo model, and never overwrites", async () => {
  const { code, cwd } = await runCli(["init"]);
  expect(code).toBe(0);
  const server = await startCli({ cwd, env: { OPENAI_API_KEY: "set, but with no model" } });
  expect(server.startup.agents).toMatchObject([{ model: "demo", tools: ["clock"], hooks: { onText: ["redact"] } }]);

  const path = join(cwd, "hookline.config.ts");
  writeFileSync(path, "mine");
  expect(await runCli(["init"], { cwd })).toMatchObject({ code: 1, stderr: expect.stringContaining("already exists") });
  expect(readFileSync(path, "utf8")).toBe("mine");
});

test("loads no other command, and neither the client, the test kit, the console nor Postgres", async () => {
  const config = `import { demoModel } from "hookline";
process.on("exit", () => console.log(JSON.stringify({ loaded: Object.keys(require.cache) })));
export default { agents: { main: { model: demoModel() } } };`;
  const server = await startCli({ config });
  await server.kill("SIGTERM");
  const { loaded } = server.logs().at(-1);
  const under = (folders: RegExp) => loaded.flatMap((path) => folders.exec(path)?.[1] ?? []).sort();
  expect(under(/src\/cli\/(.*)\.ts$/).join(" ")).toBe("coverage flags lifetime listen load main serve terminal");
  expect(under(/src\/(client|testing|console|store\/postgres)\//)).toEqual([]);
});
