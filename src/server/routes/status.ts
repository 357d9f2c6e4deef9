import type { Hono } from "hono";
import type { AgentDescription } from "../../runtime/config/agents.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal } from "../../schema/errors.ts";
import { AgentQuery } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { isConfined } from "../../schema/scope.ts";
import { readQuery } from "../body.ts";
import type { Env } from "../env.ts";

/** What the server serves, and how it is doing. */
export function addStatusRoutes(app: Hono<Env>, runtime: Runtime): void {
  app.get("/v1/agents", (c) => {
    const internal = readQuery(c, AgentQuery).internal === "true" ? runtime.internalAgents : [];
    return c.json({ data: [...runtime.agents, ...internal].map(infoOf), nextCursor: null });
  });

  app.get("/metrics", (c) => {
    if (isConfined(c.var.auth)) throw new Refusal("forbidden", "only an admin may read the metrics");
    return c.text(runtime.metrics.render(), 200, { "content-type": "text/plain; version=0.0.4; charset=utf-8" });
  });

  const requireOpen = () => {
    if (runtime.closing) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
  };

  app.get("/healthz", (c) => {
    requireOpen();
    return c.json({ status: "ok" });
  });

  // Anyone may ask, so requests that come together share one probe, and a failure is not logged.
  let probing: Promise<void> | undefined;
  app.get("/readyz", async (c) => {
    requireOpen();
    probing ??= runtime.probe().finally(() => {
      probing = undefined;
    });
    await probing.catch(() =>
      Promise.reject(new Refusal("store_error", "the store cannot be written", { retryAfter: 1 })),
    );
    return c.json({ status: "ok" });
  });
}

function infoOf({ models, accepts, internal, ...always }: AgentDescription): AgentInfo {
  return {
    ...always,
    ...(models.length > 0 && { models }),
    ...(accepts.length > 0 && { accepts }),
    ...(internal && { internal }),
  };
}
