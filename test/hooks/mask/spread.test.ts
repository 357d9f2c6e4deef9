import { mask, redact } from "hookline";
import { testRun } from "hookline/testing";
import { expect, test } from "vitest";
import { serveScript } from "../../support/app.ts";
import { calling, spyTool } from "../../support/tools.ts";
import { echo, PASSWORD, placeholdersIn, roundTrip, untagged } from "./support.ts";

const COMPOSE = "image: postgres:16\nenvironment:\n  POSTGRES_PASSWORD: postgres\n";
const strong = { spread: "strong" } as const;

test("a labelled word is masked everywhere by default, and with strong only where it is labelled", async () => {
  expect((await roundTrip(COMPOSE)).sent).not.toContain("postgres");
  const { sent, text } = await roundTrip(COMPOSE, strong);
  expect(untagged(sent)).toBe("image: postgres:16\nenvironment:\n  POSTGRES_PASSWORD: <SECRET>\n");
  expect(text).toBe(COMPOSE);
});

const WORDS = ["test", "Admin", "CHANGEIT", "mssql", "postgresql", "rabbitmq", "influxdb", "keycloak", "sécurité"];

test.each(WORDS)("%s is an ordinary word", async (word) => {
  const { sent } = await roundTrip(`Use ${word} at db://app:${word}@host`, strong);
  expect(untagged(sent)).toBe(`Use ${word} at db://app:<URL_PASSWORD>@host`);
});

const GENERATED = ["xkqzvbtw", "kqpaxzemwuvo", "JZUQHEVKA", "vuqxi"];

test.each([PASSWORD, ...GENERATED, "hunter2", "sWordFish", "correcthorsebatterystaple"])("%s is not", async (value) => {
  expect((await roundTrip(`Use ${value} at db://app:${value}@host`, strong)).sent).not.toContain(value);
});

test.each([
  ["values", { values: () => ["falcon"] }],
  ["a pattern that needs no label", { patterns: [/\bfalcon\b/] }],
  ["detect", { detect: () => [{ start: 12, end: 18, rule: "name" }] }],
])("a word from %s still spreads", async (_, options) => {
  const { sent } = await roundTrip("DB_PASSWORD=falcon\nfalcons", { ...strong, ...options });
  expect(sent).not.toContain("falcon");
});

test("a word that is restored spreads neither through the thread nor to redact, and earlier text stays as it was", async () => {
  const server = await serveScript(
    (request, call) => (call === 0 ? `Keep POSTGRES_PASSWORD=${placeholdersIn(request)[0]} for postgres` : "postgres"),
    { hooks: [mask(strong), redact({ channels: ["text"] })] },
  );
  const first = await server.run({ threadId: "t", input: COMPOSE });
  expect(first.body.output).toBe("Keep POSTGRES_PASSWORD=[REDACTED] for postgres");
  await server.run({ threadId: "t", input: "Run psql -U postgres" });
  const [before, after] = server.model.requests.map(({ messages }) => messages.map(({ content }) => content));
  expect(after[0]).toBe(before[0]);
  expect(after.at(-1)).toBe("Run psql -U postgres");
});

test("a word that the model writes back under its label gets the same placeholder again", async () => {
  const save = spyTool(() => "postgres restarted");
  const { requests } = await testRun(
    { hooks: [mask(strong)], tools: { save } },
    (request, call) => (call === 0 ? calling("save", { content: echo(request) }) : "Done."),
    { input: COMPOSE },
  );
  expect(save.run.mock.calls[0][0]).toEqual({ content: COMPOSE });
  const [question, call, result] = requests[1].messages;
  expect(call.toolCalls[0].input).toEqual({ content: question.content });
  expect(result.output).toBe("postgres restarted");
});
