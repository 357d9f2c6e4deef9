// What a consumer of the package would write.

const APP = `import { createApp, demoModel, redact } from "hookline";
const app = await createApp({
  agents: { demo: { model: demoModel({ delayMs: 1 }) } },
  hooks: [redact()],
  log: { level: "silent" },
});
`;

export const FIXTURES = {
  "worker.js": `${APP}export default { fetch: app.fetch };`,

  "workerd.capnp": `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [(name = "main", worker = (
    modules = [(name = "worker.js", esModule = embed "web/worker.js")],
    compatibilityDate = "2025-09-01",
  ))],
  sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
);`,

  "durable.js": `import { demoModel, redact } from "hookline";
import { durableApp } from "hookline/cloudflare";
const app = durableApp(() => ({
  agents: { demo: { model: demoModel({ delayMs: 1 }) } },
  hooks: [redact()],
  log: { level: "silent" },
}));
export const Hookline = app.object;
export default { fetch: app.fetch };`,

  "durable.capnp": `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [(name = "main", worker = (
    modules = [(name = "durable.js", esModule = embed "web/durable.js")],
    compatibilityDate = "2025-09-01",
    bindings = [(name = "HOOKLINE", durableObjectNamespace = "Hookline"), (name = "HOOKLINE_SECRET", text = "a test")],
    durableObjectNamespaces = [(className = "Hookline", uniqueKey = "Hookline", enableSql = true)],
    durableObjectStorage = (localDisk = "disk"),
  )), (name = "disk", disk = (path = "web", writable = true))],
  sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
);`,

  "binary.js": `${APP}const { port } = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: app.fetch });
console.log(JSON.stringify({ port }));`,

  "consumer.mts": `import { createApp, defineHook, demoModel, tool } from "hookline";
import { createClient } from "hookline/client";
import { durableApp } from "hookline/cloudflare";
import { mapRequestText } from "hookline/kit";
import { mcpTools } from "hookline/mcp";
import { otelHook } from "hookline/otel";
import { postgresStore } from "hookline/postgres";
import { shellTool } from "hookline/shell";
import { runProgram } from "hookline/spawn";
import { sqliteStore } from "hookline/sqlite";
import { testRun } from "hookline/testing";
import * as z from "zod";

const shout = defineHook({
  name: "shout",
  events: ["text.delta"],
  onEvent: (event) => ({ ...event, text: event.text.toUpperCase() }),
});
const order = tool({
  description: "Look up an order",
  input: z.object({ id: z.string() }),
  // @ts-expect-error The input's type comes from the schema.
  run: ({ id }) => id.toFixed(),
});
const agents = { main: { model: demoModel(), tools: { order, shell: shellTool({ cwd: "." }) } } };
export const app = await createApp({ agents, hooks: [shout, otelHook()], store: sqliteStore("a.db") });
// @ts-expect-error A misspelt point is refused.
export const result = await testRun({ hooks: [{ name: "typo", beforeTol() {} }] }, ["hi"]);
export const edge = durableApp((env) => ({ agents, auth: { apiKeys: { [env.KEY]: "acme" } } }));
export const rest = [createClient, mapRequestText, mcpTools, postgresStore, runProgram];`,

  "tsconfig.json": JSON.stringify({
    compilerOptions: { strict: true, noEmit: true, target: "es2024", module: "nodenext", types: ["node"] },
    files: ["consumer.mts", "hookline.config.ts"],
  }),
};
