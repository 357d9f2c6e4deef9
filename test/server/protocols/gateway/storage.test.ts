import { statSync } from "node:fs";
import { sqliteStore } from "hookline/sqlite";
import { beforeEach, expect, test, vi } from "vitest";
import { scratch } from "../../../support/app.ts";
import { noise } from "../../../support/secrets.ts";
import { calling } from "../../../support/tools.ts";
import { serveGateway, user, WIRES } from "./support.ts";

const chat = WIRES["chat completions"];
const text = (seed: string) => noise(500, seed);

beforeEach(() => {
  vi.stubEnv("HOOKLINE_SECRET", "a secret that is only for these tests");
  return vi.unstubAllEnvs;
});

/** The size of a SQLite file once `use` has had a server on it. */
async function bytesAfter(script, use: (server) => Promise<void>) {
  const path = `${scratch()}/db`;
  const server = await serveGateway(script, {}, { store: sqliteStore(path) });
  await use(server);
  await server.close();
  return statSync(path).size;
}

const complete = async (server, history: object[], tools?: string[]) =>
  (await server.post(chat.path, chat.body(history, tools))).body.choices[0].message;

test("a tool loop of 100 turns stores each turn once", { timeout: 120_000 }, async () => {
  const bytes = await bytesAfter(
    (_, turn) => (turn < 100 ? { text: text(`said ${turn}`), ...calling("find") } : "Done."),
    async (server) => {
      const history: object[] = [user("Go")];
      for (let turn = 0; turn <= 100; turn++) {
        const message = await complete(server, history, ["find"]);
        history.push(message, chat.result(message.tool_calls?.[0].id, text(`found ${turn}`)));
      }
      const { data } = await server.get("/v1/runs");
      expect(data).toMatchObject([{ output: "Done." }]);
      expect((await server.get(`/v1/runs/${data[0].id}`)).items).toHaveLength(1 + 3 * 100 + 1);
    },
  );
  // It is 0.7 MB. To store the history at each turn would take more than 5.
  expect(bytes).toBeLessThan(1_000_000);
});

test("a stateless chat of 200 turns stores a small multiple of what a thread does", { timeout: 120_000 }, async () => {
  const script = (_, turn: number) => text(`answer ${turn}`);
  const stateless = await bytesAfter(script, async (server) => {
    const history: object[] = [];
    for (let turn = 0; turn < 200; turn++) {
      history.push(user(text(`question ${turn}`)));
      history.push(await complete(server, history));
    }
  });
  const threaded = await bytesAfter(script, async (server) => {
    for (let turn = 0; turn < 200; turn++) await server.run({ input: text(`question ${turn}`), threadId: "t" });
  });
  expect(stateless).toBeLessThan(4 * threaded);
});
