import { createApp } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { hooks, support } from "./agent.ts";
import page from "./page/index.html";
import { auth, signIn } from "./sign-in.ts";

const hookline = await createApp({
  agents: { support },
  hooks,
  auth,
  store: sqliteStore(process.env.DATABASE ?? ".hookline/chat.db"),
});

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: process.env.PORT ?? 3000,
  development: false,
  routes: { "/": page, "/sign-in": { POST: signIn } },
  fetch: hookline.fetch,
});
console.log(`Open ${server.url}`);

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => hookline.close({ drainMs: 5000 }).then(() => process.exit()));
}
