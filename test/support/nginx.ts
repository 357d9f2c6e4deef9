import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT } from "./cli.ts";
import { freePort } from "./ports.ts";

const NGINX = "/usr/sbin/nginx";

/** Like `skipPostgres`. */
export const skipNginx = !existsSync(NGINX) && process.env.CI !== "true";
if (skipNginx) console.warn(`Skipping the docs' nginx configuration: there is no ${NGINX}`);

/** Runs nginx with the blocks of the deployment guide, in front of one or two of the caller's servers. Gives its origin. */
export async function startNginx(ports: number[], defer: (cleanUp: () => Promise<void>) => void): Promise<string> {
  const page = readFileSync(join(ROOT, "docs/guides/deployment.md"), "utf8");
  const [location, upstream] = Array.from(page.matchAll(/```nginx\n(.*?)```/gs), ([, block]) => block!);
  const isSingle = ports.length === 1;
  const target = isSingle ? `127.0.0.1:${ports[0]}` : "hookline";
  const servers = isSingle ? "" : upstream!.replace(/:878([78])/g, (_, last) => `:${ports[last - 7]}`);
  const address = `127.0.0.1:${await freePort()}`;
  const site = `server { listen ${address}; ${location!.replace("127.0.0.1:8787", target)} }`;

  const folder = mkdtempSync(join(tmpdir(), "hookline-nginx-"));
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  const http = `http { access_log off; ${temporary.join(" ")} ${servers} ${site} }`;
  const main = "daemon off; master_process off; pid pid; error_log stderr crit; events { worker_connections 4096; }";
  writeFileSync(join(folder, "nginx.conf"), `${main} ${http}`);
  const nginx = spawn(NGINX, ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], { stdio: "inherit" });
  const closed = once(nginx, "close");
  defer(async () => {
    nginx.kill("SIGKILL");
    await closed;
    rmSync(folder, { recursive: true });
  });
  // It writes this file once it listens.
  while (!existsSync(join(folder, "pid"))) {
    if (nginx.exitCode !== null) throw new Error("nginx did not start");
    await sleep(10);
  }
  return `http://${address}`;
}
