import { createApp } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";

/** Adds real one-word runs to a database, each in a thread of its own. */
export async function fill(path: string, runs: number): Promise<void> {
  const model = { name: "filler", stream: (request) => scriptedModel(["word"]).stream(request) };
  const app = await createApp({ agents: { "burst-1": { model } }, store: sqliteStore(path), log: { level: "warn" } });
  let left = runs;
  const worker = async () => {
    while (left-- > 0) {
      const response = await app.fetch(
        new Request("http://localhost/v1/runs/stream", { method: "POST", body: '{"input":"hi"}' }),
      );
      if (!(await response.text()).includes("event: done")) throw new Error("a run failed while filling the store");
    }
  };
  await Promise.all(Array.from({ length: 200 }, worker));
  await app.close();
}
