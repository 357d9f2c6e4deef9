import { describe, expect, onTestFinished, test, vi } from "vitest";
import { strictProvider } from "../../../models/strict.ts";
import { RUNTIMES, runCli, startCli } from "../../../support/cli.ts";
import { freePort } from "../../../support/ports.ts";
import { SECRETS } from "../../../support/secrets.ts";
import { startUpstream } from "../../../support/upstream.ts";
import { openaiClient } from "../clients.ts";
import { user, WIRES } from "./support.ts";

const KEY = SECRETS["github-token"];

test.each(RUNTIMES)(
  "init --gateway writes a module that guards an app, on %s",
  { timeout: 60_000 },
  async (runtime) => {
    const upstream = await startUpstream(({ body }, turn) => {
      const [token] = /<\w+>/.exec(body.messages.at(turn === 0 ? -1 : 1).content);
      return turn === 0 ? [{ call: "save", input: { token } }] : ["Saved ", token, "."];
    });
    onTestFinished(upstream.close);
    const { cwd } = await runCli(["init", "--gateway"]);
    const env = { OPENAI_BASE_URL: upstream.baseUrl };
    const server = await startCli({ cwd, runtime, env });

    const save = vi.fn(() => "ok");
    const runner = openaiClient(server.url).chat.completions.runTools({
      model: "small-1.5",
      stream: true,
      temperature: 0,
      messages: [{ role: "system", content: "Be brief." }, user(`Save ${KEY}`)],
      tools: [{ type: "function", function: { name: "save", parameters: {}, function: save, parse: JSON.parse } }],
    });
    expect(await runner.finalContent()).toBe(`Saved ${KEY}.`);
    expect(save.mock.calls[0][0]).toEqual({ token: KEY });
    expect(upstream.requests[0].body).toMatchObject({ model: "small-1.5", temperature: 0 });
    expect(JSON.stringify(upstream.requests)).not.toContain(KEY);
    const [{ id }] = (await server.get("/v1/runs")).data;
    expect(await server.get(`/v1/runs/${id}`)).toMatchObject({ status: "completed", output: "", items: [] });
  },
);

describe("the module of init --gateway", { timeout: 60_000 }, () => {
  /** Asks in each protocol, and gives the provider's paths. `OPENAI` and `ANTHROPIC` stand for the provider's URLs. */
  async function pathsWith(variables: Record<string, string>) {
    const { baseUrl, requests } = await strictProvider();
    const urls = { OPENAI: baseUrl, ANTHROPIC: baseUrl.replace("/v1", "") };
    const env = Object.fromEntries(Object.entries(variables).map(([name, value]) => [name, urls[value] ?? value]));
    const { cwd } = await runCli(["init", "--gateway"]);
    const { url, startup } = await startCli({ cwd, env, args: env.PORT ? ["--port", env.PORT] : [] });
    expect(startup.agents).toMatchObject([{ name: "gateway", models: ["*"] }]);
    for (const wire of Object.values(WIRES))
      await wire.send(url, { ...wire.body([user("hi")]), model: "any-1" }, false);
    expect(requests.filter(({ body }) => body.model !== "any-1")).toEqual([]);
    return requests.map(({ path }) => path.replace("/v1/", ""));
  }
  const atOpenai = { OPENAI_API_KEY: "k", OPENAI_BASE_URL: "OPENAI" };
  const atAnthropic = { ANTHROPIC_API_KEY: "k", ANTHROPIC_BASE_URL: "ANTHROPIC" };

  test("keeps each request in its protocol, where that provider is set", async () => {
    expect(await pathsWith({ ...atOpenai, ...atAnthropic })).toEqual(["chat/completions", "responses", "messages"]);
    expect(await pathsWith(atOpenai)).toEqual(["chat/completions", "responses", "chat/completions"]);
    expect(await pathsWith({ ANTHROPIC_BASE_URL: "ANTHROPIC" })).toEqual(["messages", "messages", "messages"]);
    expect(await pathsWith({})).toEqual([]);
  });

  test("says at startup that no provider is set, or which base URL is none", async () => {
    const { cwd } = await runCli(["init", "--gateway"]);
    expect((await runCli(["run", "hi"], { cwd })).stderr).toContain("No provider's key or base URL is set");
    for (const env of [{ OPENAI_BASE_URL: "localhost:1/v1" }, { ANTHROPIC_BASE_URL: "127.0.0.1:1" }]) {
      const { code, stderr } = await runCli(["serve", "--port", "0"], { cwd, env });
      expect([code, stderr]).toEqual([1, expect.stringContaining(`${Object.keys(env)} must be an http://`)]);
    }
  });

  test("takes no base URL that names the server itself", async () => {
    const port = String(await freePort());
    const paths = await pathsWith({ ...atAnthropic, PORT: port, OPENAI_BASE_URL: `http://localhost:${port}/v1` });
    expect(paths).toEqual(["messages", "messages", "messages"]);
  });
});
