import type { Hono } from "hono";
import type { Runtime } from "../../runtime/runtime.ts";
import { UsageQuery } from "../../schema/requests.ts";
import type { Me } from "../../schema/runs.ts";
import { readQuery } from "../body.ts";
import type { Env } from "../env.ts";
import { allowSilence } from "../respond.ts";

const utf8 = new TextEncoder();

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
    return new Response(await jsonLines(lines, runtime), { headers });
  });

  app.delete("/v1/users/:user", async (c) => {
    allowSilence(c);
    await runtime.eraseUser(c.var.auth, c.req.param("user"));
    return c.body(null, 204);
  });
}

/** The first line is read at once, so that a failure then has its status. A later one is the last line, and says so. */
async function jsonLines(lines: AsyncGenerator<object, void>, runtime: Runtime): Promise<ReadableStream<Uint8Array>> {
  let first: IteratorResult<object, void> | undefined = await lines.next();
  return new ReadableStream({
    async pull(controller) {
      const write = (line: object) => controller.enqueue(utf8.encode(`${JSON.stringify(line)}\n`));
      try {
        const { done, value } = first ?? (await lines.next());
        first = undefined;
        if (!done) return write(value);
      } catch (error) {
        const { code, message } = runtime.refusal(error);
        write({ type: "error", error: { code, message } });
      }
      controller.close();
    },
    cancel: async () => void (await lines.return()),
  });
}
