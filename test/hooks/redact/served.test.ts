import { expect, test } from "vitest";
import * as z from "zod";
import { moderate } from "../../../src/builtins/moderate.ts";
import { redact } from "../../../src/builtins/redact/redact.ts";
import { tool } from "../../../src/index.ts";
import { serveScript } from "../../support/app.ts";
import { noise, SECRETS } from "../../support/secrets.ts";

const KEY = SECRETS["github-token"];

test("redact() rewrites the chosen channels in both modes", async () => {
  const hooks = [redact({ channels: ["text"], replacement: (rule) => `<${rule}>` })];
  const server = await serveScript(() => ({ reasoning: KEY, text: [...`Use ${KEY}`] }), { hooks });
  const stream = await server.stream();
  expect(stream.text).toBe("Use <github-token>");
  expect(stream.of("reasoning.delta")).toMatchObject([{ text: KEY }]);
  expect((await server.run()).body.output).toBe("Use <github-token>");
});

test("moderate() sees what redact() left, and a block ends the run with its reason", async () => {
  const check = async (text: string) => (text.includes("rude") ? { block: "be polite" } : text.toUpperCase());
  const server = await serveScript([[...`Use ${KEY} now. A rude word. More.`]], {
    hooks: [redact(), moderate({ check })],
  });
  const stream = await server.stream();
  expect(stream.text).toBe("USE [REDACTED] NOW. ");
  expect(stream.raw).not.toMatch(/rude/i);
  expect(stream.terminal).toMatchObject({ code: "run_event_hook_error", hook: "moderate" });
  expect(stream.terminal.message).toContain("be polite");
});

test("a check that never answers fails the run, and releases nothing", async () => {
  const hooks = [moderate({ check: () => new Promise<never>(() => {}), timeoutMs: 20 })];
  const stream = await (await serveScript(["Unchecked words"], { hooks })).stream();
  expect(stream.raw).not.toContain("Unchecked");
  expect(stream.terminal).toMatchObject({ code: "run_event_hook_error", hook: "moderate" });
});

test("an object from a tool loses what the same JSON as text does", async () => {
  const output = (secret: string, pin: string | number, pem: string[]) => ({
    Credentials: { SecretAccessKey: secret, password: secret, pin: 1234, passcode: pin, NextToken: noise(30) },
    env: [
      { name: "DB_PASSWORD", value: secret },
      { name: "REGION", value: "eu-west-1" },
    ],
    Parameter: { Name: "/prod/db", Type: "SecureString", Value: secret },
    db: { sensitive: true, type: "string", value: secret },
    headers: { Authorization: `Bearer ${secret}`, Cookie: `a=b; sid=${secret}` },
    args: ["--password", secret, "--token", "--verbose"],
    rawHeaders: ["X-Api-Key", secret, "Accept", "text/html"],
    required: ["password", "username"],
    manifest: { kind: "Secret", data: { DATABASE_URL: secret } },
    pem,
  });
  const lines = SECRETS["private-key"].split("\n");
  const raw = output(noise(40, "object"), 123456, lines);
  const tools = { look: tool({ description: "Looks", input: z.object({}), run: () => [raw, JSON.stringify(raw)] }) };
  const script = [{ calls: [{ name: "look", input: {} }] }, "done"];
  const server = await serveScript(script, { tools, hooks: [redact({ replacement: "#" })] });
  const [object, text] = (await server.stream()).of("tool.result")[0].output;
  expect(object).toEqual(output("#", "#", ["#", "#", "#", "#", "#"]));
  expect(JSON.parse(text)).toEqual(output("#", "#", ["#"]));
});
