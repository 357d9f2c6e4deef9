import type { Hono } from "hono";
import type { AgentDescription } from "../../runtime/config/agents.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal } from "../../schema/errors.ts";
import { AgentQuery } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { isConfined } from "../../schema/scope.ts";
import { sleep } from "../../util/async.ts";
import { readQuery } from "../body.ts";
import type { Env } from "../env.ts";

/** Anyone may ask for a probe, which is a write, so probes are at least this far apart. */
const PROBE_GAP_MS = 50;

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

  // Requests that come together share one probe, and a failure is not logged.
  let probing: Promise<void> | undefined;
  let probedAt = Number.NEGATIVE_INFINITY;
  async function probe(): Promise<void> {
    await sleep(Math.max(0, probedAt + PROBE_GAP_MS - performance.now()));
    probedAt = performance.now();
    await runtime.probe();
  }

  app.get("/readyz", async (c) => {
    requireOpen();
    probing ??= probe().finally(() => {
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
