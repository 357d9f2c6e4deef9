// Extracts typed JSON from each document of a folder, or from 200 samples, and prints it as JSON lines.
//
//   npx bun examples/extract/extract.ts [folder] > invoices.jsonl

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { createApp, type Run } from "hookline";
import { createClient, HooklineError } from "hookline/client";
import { sqliteStore } from "hookline/sqlite";
import { invoices } from "./agent.ts";
import { type Document, documentsIn, sampleDocuments } from "./documents.ts";

const POLL_MS = 100;

const [folder] = process.argv.slice(2);
const documents = folder ? await documentsIn(folder) : sampleDocuments(200);

const app = await createApp({
  agents: { invoices },
  store: sqliteStore(process.env.DATABASE ?? ".hookline/extract.db"),
  log: { level: "warn", write: (entry) => console.error(JSON.stringify(entry)) },
});
// For a server that runs elsewhere, give its `baseUrl` and leave out `fetch`.
const client = createClient({ baseUrl: "http://localhost", fetch: app.fetch });

/** The key is the document's own, so a second start finds the first one's job. Only one that failed is done again. */
async function submit({ name, read }: Document): Promise<Run> {
  const bytes = await read();
  const files = [{ name, mediaType: "text/plain", data: bytes.toString("base64") }];
  const digest = createHash("sha256").update(`${name}\n`).update(bytes).digest("hex");
  for (let attempt = 1; ; attempt++) {
    const run = await client
      .run(
        { input: [{ role: "user", content: "Extract this invoice.", files }], background: true, mode: "blocking" },
        { idempotencyKey: `${digest}-${attempt}` },
      )
      .catch(failedRun);
    if (run.status !== "failed") return run;
  }
}

/** The client throws for a run that has failed, and the error has the run. */
function failedRun(error: unknown): Run {
  if (error instanceof HooklineError && error.run) return error.run;
  throw error;
}

async function outcomeOf(job: Run | Error): Promise<{ invoice: unknown } | { error: string }> {
  if (job instanceof Error) return { error: job.message };
  let run = job;
  while (run.status === "running") {
    run = await client.getRun(job.id);
    if (run.status === "running") await sleep(POLL_MS);
  }
  return run.status === "completed"
    ? { invoice: run.object }
    : { error: run.reason ?? run.error?.message ?? run.status };
}

const jobs = new Map<string, Run | Error>();
for (const document of documents) jobs.set(document.name, await submit(document).catch((error) => error));

let extracted = 0;
for (const [document, job] of jobs) {
  const outcome = await outcomeOf(job);
  if ("invoice" in outcome) extracted++;
  console.log(JSON.stringify({ document, ...outcome }));
}
console.error(`Extracted ${extracted} of ${documents.length} documents.`);
await app.close();
process.exitCode = extracted === documents.length ? 0 : 1;
