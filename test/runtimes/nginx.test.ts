import { expect, onTestFinished, test } from "vitest";
import { api } from "../support/api.ts";
import { serveScript } from "../support/app.ts";
import { skipNginx, startNginx } from "../support/nginx.ts";

test.skipIf(skipNginx)("the docs' nginx block passes frames as they come, and keeps the origin", async () => {
  const gate = Promise.withResolvers<void>();
  const hooks = [{ name: "hold", onEvent: (event) => (event.text === "b" ? gate.promise : undefined) }];
  const server = await serveScript([["a", "b"]], { hooks }, { auth: () => "acme" });
  const origin = await startNginx([Number(new URL(server.url).port)], onTestFinished);

  const stream = await api(origin).open();
  await stream.until("run.start");
  gate.resolve();
  expect((await stream.rest()).text).toBe("ab");
  expect((await api(origin).run({}, { cookie: "s=1", origin })).status).not.toBe(403);
  expect((await api(origin).run({}, { cookie: "s=1", origin: "https://elsewhere.example" })).status).toBe(403);
});
