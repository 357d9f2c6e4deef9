import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { COMMANDS, ROOT, startCli } from "./support/cli.ts";
import { parseFrames } from "./support/frames.ts";
import { blocks, inFolder, install, read, snippets } from "./support/manual.ts";

const exec = promisify(execFile);

const pages = [...inFolder(".", ".md"), ...inFolder("docs", ".md")];

test("links between the pages lead somewhere", () => {
  const anchors = (page: string) =>
    [...read(page).matchAll(/^#+ (.+)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const links = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].map((link) => [page, ...link]),
  );
  const broken = links.filter(([page, , file, anchor]) => {
    const target = file ? join(dirname(page), file) : page;
    return !existsSync(join(ROOT, target)) || (anchor && !anchors(target).includes(anchor));
  });
  expect(links.length).toBeGreaterThan(30);
  expect(broken).toEqual([]);
});

/** The demo model answers at a reader's pace, which a test need not wait for. */
const hurried = (code: string) => code.replaceAll("demoModel()", "demoModel({ delayMs: 0 })");

const textOf = (sse: string) =>
  parseFrames(sse)
    .map(({ frame }) => (frame.type === "text.delta" ? frame.text : ""))
    .join("");

describe("the README", () => {
  const commands = blocks("README.md", "sh");
  const run = async (start: RegExp, url = "") => {
    const command = commands.find((command) => start.test(command)).replace("localhost:8787", url);
    return (await exec("sh", ["-c", command], { cwd: ROOT })).stdout;
  };

  test("streams a run from the repository's module, and keeps a key in", async () => {
    const { url } = await startCli({ config: read("hookline.config.ts") });
    const [hello, key] = await Promise.all([run(/^curl.*hello/, url), run(/^curl.*my key/, url)]);
    expect(textOf(hello)).toMatch(/demo model.*You said: hello\nThe clock tool returned/);
    expect(textOf(key)).toContain("You said: my key is [REDACTED]\n");
    expect(key).not.toContain("a1B2");
  });

  test("shouts with its hook", async () => {
    const { url } = await startCli({ config: blocks("README.md", "ts")[0] });
    expect(textOf(await run(/^curl.*hello/, url))).toContain("YOU SAID: HELLO");
  });

  test("finds no leak with check", async () => {
    expect(await run(/ check /)).toMatch(/tool result +stream +clean +clean +clean +clean/);
  });
});

test("the rule that docs/audit.md tries is logged, and blocks nothing", async () => {
  const { url } = await startCli({ config: hurried(blocks("docs/audit.md", "ts")[0]) });
  const commands = blocks("docs/audit.md", "sh")[0].trim().replaceAll("localhost:8787", url).split("\n");
  const curl = async (command: string) => JSON.parse((await exec("sh", ["-c", command])).stdout);
  expect((await curl(commands[0])).status).toBe("completed");
  expect((await curl(commands[1])).data).toMatchObject([{ action: "block", hook: "no-legal-advice" }]);
});

// test/types/types.test.ts type-checks it.
describe("the manual's code", () => {
  const modules = snippets.filter(([, code]) => code.includes("export default defineConfig"));
  const apps = snippets.filter(([, code]) => /^export default (app|\{ fetch \});/m.test(code));
  // test/runtimes/cloudflare.test.ts runs this on workerd.
  const workers = snippets.filter(([name]) => name === "docs/cloudflare.md 1");
  const scripts = snippets.filter(([, code]) => !code.includes("export default"));

  test("is all of a kind that is run here", () => {
    expect([modules.length + apps.length + workers.length + scripts.length, apps.length]).toEqual([snippets.length, 2]);
  });

  test.each(modules)("%s serves", async (_, code) => {
    const server = await startCli({ cwd: install(hurried(code)).cwd });
    const session = { "x-session": "a-session-id" };
    const { data } = await (await server.request("GET", "/v1/agents", undefined, session)).json();
    expect(data.length).toBeGreaterThan(0);
    for (const { name } of data.filter(({ model }) => model === "demo")) {
      expect((await server.stream({ agent: name }, session)).terminal.type).toBe("done");
    }
  });

  test.each(apps)("%s answers a run", async (_, code) => {
    const { default: app } = await import(install(hurried(code)).file);
    const url = `http://localhost${code.includes("/agents") ? "/agents" : ""}/v1/runs`;
    const init = { method: "POST", body: '{"input":"hello"}', headers: { authorization: "Bearer change-me" } };
    expect((await (await app.fetch(new Request(url, init))).json()).output).toContain("You said: hello");
  });

  test.each(scripts)("%s runs to its end", async (_, code) => {
    expect((await exec(COMMANDS.bun[0], [install(hurried(code)).file])).stderr).toBe("");
  });
});

describe("the examples", () => {
  test("shout.ts uppercases the text and suppresses output.ready", async () => {
    const { text, types } = await (await startCli({ config: hurried(read("examples/shout.ts")) })).stream();
    expect([text, types.slice(-3)]).toEqual([
      expect.stringContaining("YOU SAID: HI"),
      ["step.end", "run.complete", "done"],
    ]);
  });

  test("tee.ts copies every event that the client sees", async () => {
    const server = await startCli({ config: hurried(read("examples/tee.ts")) });
    const { frames, runId } = await server.stream();
    const copied = readFileSync(join(server.cwd, "events.jsonl"), "utf8").trim().split("\n");
    expect(frames.length).toBeGreaterThan(10);
    expect(copied.map((line) => JSON.parse(line))).toEqual(frames.slice(0, -1).map((event) => ({ runId, event })));
  });
});
