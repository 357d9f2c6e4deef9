import { readFileSync } from "node:fs";
import { join } from "node:path";
import { SignJWT } from "jose";
import { expect, onTestFinished, test } from "vitest";
import { ROOT, startCli } from "../support/cli.ts";

const SECRET = "a secret that is only for this one test";

const sign = (sub: string, claims = {}) =>
  new SignJWT({ sub, iss: "https://shop.example.com", aud: "support", ...claims })
    .setProtectedHeader({ alg: "HS256" })
    .setExpirationTime("1h")
    .sign(new TextEncoder().encode(SECRET));

test("examples/refunds.ts: a supervisor approves, the tool has the customer's token, and the cap holds", async () => {
  const inbox = Promise.withResolvers();
  const tokens = [];
  const shop = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      if (request.url.endsWith("/inbox")) inbox.resolve(await request.json());
      else tokens.push(request.headers.get("authorization"));
      return Response.json("done");
    },
  });
  onTestFinished(() => shop.stop(true));
  const config = readFileSync(join(ROOT, "examples/refunds.ts"), "utf8").replace(
    "demoModel()",
    "demoModel({ delayMs: 0 })",
  );
  const server = await startCli({ config, env: { JWT_SECRET: SECRET, SHOP_URL: shop.url.origin, DAILY_TOKENS: "1" } });
  const token = await sign("ann");
  const [ann, sam] = [token, await sign("sam", { supervisor: true })].map(server.as);

  await ann.run({ input: 'Please refund {"order":"A17"}' });
  const { runId, user, approvals } = await inbox.promise;
  expect([user, (await ann.decide(runId, approvals[0].approvalId)).status]).toEqual(["ann", 403]);
  expect((await sam.decide(runId, approvals[0].approvalId)).body.status).toBe("completed");
  expect(tokens).toEqual([`Bearer ${token}`]);
  expect((await ann.run()).body.error.code).toBe("over_budget");
});
