// Copies every event to a file as JSON lines, while the client still gets them all.
//   TEE_FILE=events.jsonl bun src/cli.ts serve --config examples/tee.ts
import { appendFile } from "node:fs/promises";
import { defineConfig, demoModel, redact } from "hookline";

const file = process.env.TEE_FILE ?? "events.jsonl";

export default defineConfig({
  agents: { assistant: { model: demoModel() } },
  hooks: [
    redact(),
    {
      // Last in the chain, so that it sees what the client will. The run waits for each write, and fails if one does.
      name: "tee",
      eventModes: ["stream", "blocking"],
      onEvent: (event, { runId }) => appendFile(file, `${JSON.stringify({ runId, event })}\n`),
    },
  ],
});
