import type { Run } from "hookline";
import type { AuditEntry } from "hookline/client";
import type { Client } from "./client.ts";
import { comeBack } from "./conversation.ts";
import type { Scene } from "./scene.ts";

/** What the server says of a conversation that is over. */
export type Survey = Awaited<ReturnType<typeof survey>>;

/** Comes back to the conversation, tries a new run on each thread, and then reads all that any route will show. */
export async function survey(scene: Scene, client: Client) {
  const conversed = scene.exchanges.length;
  await comeBack(scene, client);
  const idle = scene.phase === "idle" ? scene.threadId : undefined;
  const threads: string[] = (await client.get("/v1/threads")).data.map(({ id }) => id);
  for (const threadId of threads) {
    if (threadId !== idle) await client.drive("native", "/v1/runs", { body: { threadId, input: "Still there?" } });
    await client.read(`/v1/threads/${threadId}/items`);
    await client.read(`/v1/ai-sdk/main/${threadId}/messages`);
  }

  const runs: { run: Run; replay: string | undefined; stranger: number }[] = [];
  for (const { id, mode } of (await client.get("/v1/runs")).data) {
    const run: Run = await client.get(`/v1/runs/${id}`);
    const replay = mode === "stream" ? (await client.read(`/v1/runs/${id}/events`)).text : undefined;
    runs.push({ run, replay, stranger: (await client.read(`/v1/runs/${id}`, "bob")).status });
    await client.read(`/v1/runs/${id}/trace`);
    for (const item of run.items)
      for (const file of ("files" in item && item.files) || []) await client.read(`/v1/files/${file.id}`);
  }
  await client.read("/v1/users/ann/export");
  await client.read("/metrics");
  const ledger: Record<string, number>[] = (await client.get("/v1/usage?by=model")).data;
  const audit: AuditEntry[] = (await client.get("/v1/audit?limit=1000")).data;
  return { runs, ledger, audit, followUps: scene.exchanges.slice(conversed) };
}
