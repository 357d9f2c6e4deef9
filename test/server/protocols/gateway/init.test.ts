import { expect, onTestFinished, test, vi } from "vitest";
import { RUNTIMES, runCli, startCli } from "../../../support/cli.ts";
import { SECRETS } from "../../../support/secrets.ts";
import { startUpstream } from "../../../support/upstream.ts";
import { openaiClient } from "../clients.ts";
import { user } from "./support.ts";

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
    const env = { HOOKLINE_MODEL: "big, small-1.5", OPENAI_BASE_URL: upstream.baseUrl };
    const server = await startCli({ cwd, runtime, env });

    const save = vi.fn(() => "ok");
    const runner = openaiClient(server.url).chat.completions.runTools({
      model: "small-1.5",
      stream: true,
      temperature: 0,
      messages: [{ role: "system", content: "Be brief." }, user(`Save ${KEY}`)],
      tools: [{ type: "function", function: { name: "save", parameters: {}, function: save, parse: JSON.parse } }],
    });
    expect(await runner.finalContent()).toBe("Saved [REDACTED].");
    expect(save.mock.calls[0][0]).toEqual({ token: KEY });
    expect(upstream.requests[0].body).toMatchObject({ model: "small-1.5", temperature: 0 });
    expect(JSON.stringify(upstream.requests)).not.toContain(KEY);
  },
);
