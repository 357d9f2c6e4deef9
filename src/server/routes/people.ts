import type { Hono } from "hono";
import type { Runtime } from "../../runtime/runtime.ts";
import { UsageQuery } from "../../schema/requests.ts";
import type { Me } from "../../schema/runs.ts";
import { readQuery } from "../body.ts";
import type { Env } from "../env.ts";
import { allowSilence, streamedBody } from "../respond.ts";

export function addPeopleRoutes(app: Hono<Env>, runtime: Runtime): void {
  // `claims` may hold a token that is meant for tools, so it is never sent back.
  app.get("/v1/me", (c) => {
    const { tenant, user = null, role = null, canApprove } = c.var.auth;
    return c.json({ tenant, user, role, canApprove } satisfies Me);
  });

  app.get("/v1/usage", async (c) => Response.json({ data: await runtime.usage(c.var.auth, readQuery(c, UsageQuery)) }));

  app.get("/v1/users/:user/export", async (c) => {
    const lines = runtime.exportUser(c.var.auth, c.req.param("user"));
    allowSilence(c);
    const headers = { "content-type": "application/x-ndjson", "cache-control": "private, no-store" };
    return new Response(await streamedBody(lines, runtime), { headers });
  });

  app.delete("/v1/users/:user", async (c) => {
    allowSilence(c);
    await runtime.eraseUser(c.var.auth, c.req.param("user"));
    return c.body(null, 204);
  });
}
