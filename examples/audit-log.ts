// Appends a line of JSON for each shell call. One that ran has its execution receipt: what really ran, where, and how it
// ended. One that was blocked or denied has the reason. If a person decided, the line says who.
//
//   AUDIT_LOG=audit.jsonl hookline serve --config examples/audit-log.ts

import { appendFile } from "node:fs/promises";
import { defineConfig, demoModel, type Hook, type HookContext } from "hookline";
import { shellTool } from "hookline/shell";

const file = process.env.AUDIT_LOG ?? "audit.jsonl";

function write(ctx: HookContext, entry: object): Promise<void> {
  const { tenant, user } = ctx.auth;
  const line = { time: new Date().toISOString(), tenant, user, runId: ctx.runId, ...entry };
  // A receipt has not passed the text filters, so the file is for its owner alone.
  return appendFile(file, `${JSON.stringify(line)}\n`, { mode: 0o600 });
}

const audit: Hook = {
  name: "audit-log",
  match: "shell",

  // Not an observer: if the line cannot be written, the run stops.
  async afterTool({ callId, input, approval }, { status, metadata }, ctx) {
    const receipt = metadata.execution_receipt;
    // A missing receipt does not mean that nothing ran, so then the request is recorded, and called that.
    await write(ctx, { callId, status, approval, ...(receipt ? { receipt } : { requested: input }) });
    ctx.state[callId] = "written";
  },

  // A call that was stopped never reaches afterTool, so it is taken from the run's items.
  async afterRun({ items, decisions }, ctx) {
    const results = items.filter((item) => item.type === "tool_result");
    for (const call of items) {
      if (call.type !== "tool_call" || call.name !== "shell" || ctx.state[call.callId]) continue;
      const { callId, input } = call;
      const result = results.find((item) => item.callId === callId);
      const approval = decisions.find((decision) => decision.callId === callId);
      await write(ctx, {
        callId,
        status: result?.status ?? "unfinished",
        approval,
        requested: input,
        reason: result?.output,
      });
    }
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
