import { spawn } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { api } from "../support/api.ts";
import { scratch, serveScript } from "../support/app.ts";
import { ROOT } from "../support/cli.ts";

const NGINX = "/usr/sbin/nginx";
if (!existsSync(NGINX)) console.warn(`Skipping the docs' nginx block: there is no ${NGINX}`);

test.skipIf(!existsSync(NGINX))("the docs' nginx block passes frames as they come, and keeps the origin", async () => {
  const gate = Promise.withResolvers<void>();
  const hooks = [{ name: "hold", onEvent: (event) => (event.text === "b" ? gate.promise : undefined) }];
  const server = await serveScript([["a", "b"]], { hooks }, { auth: () => "acme" });
  const [, block] = /```nginx\n(.*?)```/s.exec(readFileSync(join(ROOT, "docs/deployment.md"), "utf8"))!;
  const spare = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => new Response() });
  const address = `127.0.0.1:${spare.port}`;
  await spare.stop(true);

  const folder = scratch();
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  const site = `server { listen ${address}; ${block.replace("http://127.0.0.1:8787", server.url)} }`;
  const http = `http { access_log off; ${temporary.join(" ")} ${site} }`;
  writeFileSync(join(folder, "nginx.conf"), `daemon off; master_process off; pid pid; events {} ${http}`);
  const nginx = spawn(NGINX, ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], { stdio: "inherit" });
  onTestFinished(() => void nginx.kill("SIGKILL"));
  const origin = `http://${address}`;
  await vi.waitFor(() => fetch(`${origin}/healthz`), { timeout: 20_000 });

  const stream = await api(origin).open();
  await stream.until("run.start");
  gate.resolve();
  expect((await stream.rest()).text).toBe("ab");
  expect((await api(origin).run({}, { cookie: "s=1", origin })).status).not.toBe(403);
  expect((await api(origin).run({}, { cookie: "s=1", origin: "https://elsewhere.example" })).status).toBe(403);
});
