import { gzipSync } from "node:zlib";
import { beforeAll, expect, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";
import { RUNTIMES, startCli } from "../support/cli.ts";
import { buildConsole } from "../support/shared.ts";

beforeAll(buildConsole);

const CONFIG = `import { demoModel } from "hookline";
export default { agents: { a: { model: demoModel() } }, auth: () => null };`;

test.each(RUNTIMES)("%s serves it with no key, under a strict policy, in less than 80 kB", async (runtime) => {
  const { url } = await startCli({ runtime, config: CONFIG, db: ":memory:" });
  for (const address of [`${url}/console`, `${url}/console/`]) {
    const page = await fetch(address);
    const policy = page.headers.get("content-security-policy");
    expect(policy).toContain("default-src 'none'");
    expect(policy).not.toMatch(/unsafe|\*|https?:/);

    const html = await page.text();
    const links = [...html.matchAll(/(?:src|href)="(.+?)"/g)].map(([, link]) => new URL(link!, address));
    expect(links.map(({ origin }) => origin)).toEqual([url, url, url]);
    let bytes = gzipSync(html).length;
    for (const link of links) {
      const asset = await fetch(link);
      expect(asset.status).toBe(200);
      bytes += gzipSync(await asset.text()).length;
    }
    expect(bytes).toBeGreaterThan(10_000);
    expect(bytes).toBeLessThan(80_000);
  }
});

test("`console: false` turns it off", async () => {
  const server = await serveScript([], {}, { console: false });
  for (const path of ["/console", "/console/console.js"]) expect((await server.request("GET", path)).status).toBe(404);
});

test("is loaded only when asked for, and says how to build it if it is missing", async () => {
  const load = vi.fn(() => Promise.reject(new Error("no such file")));
  vi.doMock("../../src/console/bundle.js", load);
  const server = await serveScript(["ok"]);
  expect((await server.stream()).text).toBe("ok");
  expect(load).not.toHaveBeenCalled();
  const response = await server.request("GET", "/console");
  expect([response.status, await response.text()]).toEqual([503, expect.stringContaining("scripts/build-console.ts")]);
});
