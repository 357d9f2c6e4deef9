// Appends a line of JSON for each shell call, from its execution receipt: what really ran, where, and how it ended.
//
//   AUDIT_LOG=audit.jsonl hookline serve --config examples/audit-log.ts

import { appendFile } from "node:fs/promises";
import { defineConfig, demoModel, type Hook } from "hookline";
import { shellTool } from "hookline/shell";

const file = process.env.AUDIT_LOG ?? "audit.jsonl";

// afterTool rather than onError or afterRun: if the line cannot be written, the run stops.
const audit: Hook = {
  name: "audit-log",
  match: "shell",
  async afterTool(call, result, ctx) {
    const receipt = result.metadata.execution_receipt;
    const line = {
      time: new Date().toISOString(),
      tenant: ctx.auth.tenant,
      runId: ctx.runId,
      callId: call.callId,
      status: result.status,
      // A missing receipt does not mean that nothing ran, so then the request is recorded, and called that.
      ...(receipt ? { receipt } : { requested: call.input }),
    };
    // A receipt has not passed the text filters, so the file is for its owner alone.
    await appendFile(file, `${JSON.stringify(line)}\n`, { mode: 0o600 });
  },
};

export default defineConfig({
  agents: {
    operator: {
      model: demoModel(),
      tools: { shell: shellTool({ cwd: process.env.WORKSPACE ?? "./work" }) },
    },
  },
  // First, so that no other hook's decision can end the chain before the line is written.
  hooks: [audit],
});
