import { expect, onTestFinished, test } from "vitest";
import { CHROMIUM, launch } from "../console/browser.ts";
import { serveScript } from "../support/app.ts";

/** Cookies ignore ports, so a page on another port is a foreign origin that the browser sends them for. */
function site() {
  const headers = { "content-type": "text/html", "set-cookie": "session=ann" };
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => new Response("<p>", { headers }) });
  onTestFinished(() => server.stop(true));
  return server.url.origin;
}

test.skipIf(!CHROMIUM)(
  "in a browser, only a named origin starts a run with the cookie",
  { timeout: 90_000 },
  async () => {
    const [named, foreign] = [site(), site()];
    const auth = (request) => (request.headers.get("cookie") === "session=ann" ? "acme" : null);
    const server = await serveScript(["ok"], {}, { auth, cors: [named] });
    const browser = await launch();
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    const post = async (origin: string, mode: RequestMode) => {
      await page.goto(origin);
      const init = { method: "POST", mode, credentials: "include", body: '{"input":"hi"}' } as const;
      return page.evaluate(async ([url, init]) => (await fetch(url, init)).text(), [
        `${server.url}/v1/runs`,
        init,
      ] as const);
    };

    await post(foreign, "no-cors");
    expect(JSON.parse(await post(named, "cors")).output).toBe("ok");
    const runs = await server.request("GET", "/v1/runs", undefined, { cookie: "session=ann" });
    expect((await runs.json()).data).toHaveLength(1);
  },
);
