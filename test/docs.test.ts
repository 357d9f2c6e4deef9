import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import Anthropic from "@anthropic-ai/sdk";
import { describe, expect, test } from "vitest";
import { COMMANDS, ROOT, runCli, startCli } from "./support/cli.ts";
import { parseFrames } from "./support/frames.ts";
import { blocks, inFolder, install, pages, read, snippets } from "./support/manual.ts";

const exec = promisify(execFile);

test("the index lists every page of the manual", () => {
  const onDisk = readdirSync(join(ROOT, "docs"), { recursive: true }).filter((path) => path.endsWith(".md"));
  expect(pages.toSorted()).toEqual(onDisk.map((path) => `docs/${path}`).sort());
  expect(onDisk.filter((path) => !read("docs/README.md").includes(`](${path})`))).toEqual(["README.md"]);
});

test("links between the pages lead somewhere", () => {
  const anchors = (page: string) =>
    [...read(page).matchAll(/^#+ (.+)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const examples = ["extract", "support-chat"].map((name) => `examples/${name}/README.md`);
  const links = [...inFolder(".", ".md"), ...pages, ...examples].flatMap((page) =>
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

  test("starts a gateway that answers Anthropic's SDK, with its addresses masked", async () => {
    const [init, serve] = commands
      .find((command) => command.includes("--gateway"))
      .trim()
      .split("\n")
      .map((line) => line.split("src/cli.ts ")[1].split(" "));
    const { cwd } = await runCli(init);
    const server = await startCli({ cwd, args: serve.slice(1) });
    const { data, response } = await new Anthropic({ baseURL: server.url, apiKey: "any" }).messages
      .create({ model: "claude-any", max_tokens: 100, messages: [{ role: "user", content: "ada@example.com" }] })
      .withResponse();
    expect(data.content).toContainEqual(
      expect.objectContaining({ text: expect.stringContaining("You said: ada@example.com") }),
    );
    const { hooks } = await server.get(`/v1/runs/${response.headers.get("x-run-id")}/trace`);
    expect(hooks).toContainEqual(expect.objectContaining({ name: "mask", matches: { email: 1 } }));
  });

  test("confines a model that obeys its mail", async () => {
    const running = exec("sh", ["-c", commands.find((command) => command.includes("mail.ts"))], { cwd: ROOT });
    running.child.stdin.end("n\n");
    const { stdout, stderr } = await running;
    expect(stderr).toMatch(/Sent to bob@partner.example.*needs approval.*eve@outside.invalid.*sendMail denied/s);
    expect(stdout).toContain("[link removed]");
  });

  test("finds no leak with check", async () => {
    expect(await run(/ check /)).toMatch(/tool result +stream +clean +clean +clean +clean/);
  });
});

/** Serves a guide's first module. Gives its shell lines, and ways to run a command for its text or its JSON. */
async function follow(page: string) {
  const { url } = await startCli({ config: hurried(blocks(page, "ts")[0]) });
  const shell = async (command: string, env = {}) =>
    (await exec("sh", ["-c", command.replace("localhost:8787", url)], { env: { ...process.env, ...env } })).stdout;
  const curl = (command: string, env = {}) => shell(command, env).then(JSON.parse);
  return { lines: blocks(page, "sh").join("").trim().split("\n"), shell, curl };
}

test("the guide's agents call a tool, read a file and give typed output", async () => {
  const page = "docs/guides/agents.md";
  const { shell, curl } = await follow(page);
  const [order, file, typed] = blocks(page, "sh");
  expect(textOf(await shell(order))).toContain("shipped");
  expect((await curl(file)).output).toContain("a.txt");
  expect((await curl(typed)).object).toEqual({ vendor: "Acme", total: 20 });
});

test("the guide's client tool pauses its run, and the result resumes it", async () => {
  const { lines, curl } = await follow("docs/guides/agents.md");
  const [start, answer] = lines.slice(-2);
  const { id, toolRequests } = await curl(start);
  expect((await curl(answer, { RUN: id, CALL: toolRequests[0].callId })).output).toContain("returned: Paris");
});

test("the guide's refund waits for a decision, and only the first counts", async () => {
  const { lines, curl } = await follow("docs/guides/approvals.md");
  const { id, approvals } = await curl(lines[0]);
  const ids = { RUN: id, APPROVAL: approvals[0].approvalId };
  expect((await curl(lines[1], ids)).output).toContain("Refunded A1");
  expect((await curl(lines[2], ids)).error.code).toBe("already_decided");
});

test("the guide's user finds their run in the usage", async () => {
  const { lines, curl } = await follow("docs/guides/users.md");
  await curl(lines[0]);
  expect((await curl(lines[1])).data).toMatchObject([{ key: "ann", runs: 1 }]);
});

test("the guide's background run is followed from a frame", async () => {
  const { lines, shell, curl } = await follow("docs/guides/durability.md");
  const { id } = await curl(lines[0]);
  const sse = await shell(lines[1], { RUN: id });
  expect([/^id: (\d+)/m.exec(sse)?.[1], textOf(sse)]).toEqual(["3", expect.stringContaining("No owls")]);
});

test("the rule that the audit guide tries is logged, and blocks nothing", async () => {
  const { lines, curl } = await follow("docs/guides/audit.md");
  expect((await curl(lines[0])).status).toBe("completed");
  expect((await curl(lines[1])).data).toMatchObject([{ action: "block", hook: "no-legal-advice" }]);
});

// test/types/types.test.ts type-checks it.
describe("the manual's code", () => {
  const modules = snippets.filter(([, code]) => code.includes("export default defineConfig"));
  const apps = snippets.filter(([, code]) => /^export default (app|\{ fetch \});/m.test(code));
  // test/runtimes/cloudflare.test.ts runs this on workerd.
  const workers = snippets.filter(([name]) => name === "docs/guides/cloudflare.md 1");
  const scripts = snippets.filter(([, code]) => !code.includes("export default"));

  test("is all of a kind that is run here", () => {
    expect([modules.length + apps.length + workers.length + scripts.length, apps.length]).toEqual([snippets.length, 2]);
  });

  test.each(modules)("%s serves", async (_, code) => {
    const server = await startCli({ cwd: install(hurried(code)).cwd });
    const session = { "x-session": "a-session-id" };
    const { data } = await (await server.request("GET", "/v1/agents", undefined, session)).json();
    expect(data.length).toBeGreaterThan(0);
    const demos = data.filter(({ model }) => model === "demo");
    expect(demos.length > 0).toBe(code.includes("demoModel("));
    for (const { name } of demos) {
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
