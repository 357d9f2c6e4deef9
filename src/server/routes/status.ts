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

/** `/readyz` needs no key and writes to the store, so its probes are kept at least this far apart. */
const MIN_PROBE_INTERVAL_MS = 50;

/** The routes that describe the server: its agents, metrics and health. */
export function addStatusRoutes(app: Hono<Env>, runtime: Runtime): void {
  app.get("/v1/agents", (c) => {
    const internal = readQuery(c, AgentQuery).internal === "true" ? runtime.internalAgents : [];
    return c.json({ data: [...runtime.agents, ...internal].map(infoOf), nextCursor: null });
  });

  app.get("/metrics", (c) => {
    if (isConfined(c.var.auth)) throw new Refusal("forbidden", "only an admin may read the metrics");
    return c.text(runtime.metrics.render(), 200, { "content-type": "text/plain; version=0.0.4; charset=utf-8" });
  });

  const refuseIfClosing = () => {
    if (runtime.closing) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
  };

  app.get("/healthz", (c) => {
    refuseIfClosing();
    return c.json({ status: "ok" });
  });

  // Requests that come together share one probe, and a failure is not logged.
  let probing: Promise<void> | undefined;
  let probedAt = Number.NEGATIVE_INFINITY;
  async function probe(): Promise<void> {
    await sleep(Math.max(0, probedAt + MIN_PROBE_INTERVAL_MS - performance.now()));
    probedAt = performance.now();
    await runtime.probe();
  }

  app.get("/readyz", async (c) => {
    refuseIfClosing();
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

const YAML = { "content-type": "application/yaml; charset=utf-8" };
const JSON_TYPE = { "content-type": "application/json" };

/** The document is built, and the YAML writer loaded, when it is first asked for. */
export function addOpenApiRoutes(app: Hono<Env>): void {
  let texts: Promise<{ json: string; yaml: string }> | undefined;
  const load = () => (texts ??= import("../openapi/document.ts").then(({ writeDocument }) => writeDocument()));
  app.get("/openapi.yaml", async (c) => c.body((await load()).yaml, 200, YAML));
  app.get("/openapi.json", async (c) => c.body((await load()).json, 200, JSON_TYPE));
}
