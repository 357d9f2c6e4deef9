import type { AgentDescription } from "../../runtime/config/agents.ts";
import { shuttingDown } from "../../runtime/process/admission.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal } from "../../schema/errors.ts";
import { AgentQuery } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { isConfined } from "../../schema/scope.ts";
import { lazy, sleep } from "../../util/async.ts";
import { type Route, route } from "../route.ts";

const document = lazy(() => import("../openapi/generated.ts"));

/** The routes that describe the server: its agents, metrics, health and API. */
export const STATUS_ROUTES: Route[] = [
  route({
    method: "get",
    path: "/v1/agents",
    operationId: "listAgents",
    summary: "List the agents, with their tools and hooks",
    query: AgentQuery,
    responses: { 200: { description: "Every agent that has routes.", json: "AgentPage" } },
    handle(c, runtime) {
      const internal = c.req.valid("query").internal === "true" ? runtime.internalAgents : [];
      return c.json({ data: [...runtime.agents, ...internal].map(infoOf), nextCursor: null });
    },
  }),
  route({
    method: "get",
    path: "/metrics",
    operationId: "getMetrics",
    summary: "Read this process's metrics",
    responses: { 200: { description: "Prometheus's text format.", type: "text/plain" } },
    async handle(c, runtime) {
      if (isConfined(c.var.auth)) throw new Refusal("forbidden", "only an admin may read the metrics");
      return c.text(await runtime.metrics.render(), 200, {
        "content-type": "text/plain; version=0.0.4; charset=utf-8",
      });
    },
  }),
  route({
    method: "get",
    path: "/healthz",
    operationId: "getHealth",
    summary: "Whether the server takes runs",
    responses: { 200: { description: "It does.", json: "Health" } },
    refusals: [503],
    handle(c, runtime) {
      refuseIfClosing(runtime);
      return c.json({ status: "ok" });
    },
  }),
  route({
    method: "get",
    path: "/readyz",
    operationId: "getReadiness",
    summary: "Whether the store can be written",
    responses: { 200: { description: "It can.", json: "Health" } },
    refusals: [503],
    async handle(c, runtime) {
      refuseIfClosing(runtime);
      if (await canWrite(runtime)) return c.json({ status: "ok" });
      throw new Refusal("store_error", "the store cannot be written", { retryAfter: 1 });
    },
  }),
  route({
    method: "get",
    path: "/openapi.yaml",
    operationId: "getOpenApiYaml",
    summary: "This document, as YAML",
    responses: { 200: { description: "The document.", type: "application/yaml" } },
    handle: async (c) => c.body((await document()).yaml, 200, { "content-type": "application/yaml; charset=utf-8" }),
  }),
  route({
    method: "get",
    path: "/openapi.json",
    operationId: "getOpenApiJson",
    summary: "This document, as JSON",
    responses: { 200: { description: "The document.", json: "OpenApiDocument" } },
    handle: async (c) => c.body((await document()).json, 200, { "content-type": "application/json" }),
  }),
];

function infoOf({ models, modelPatterns, accepts, internal, ...always }: AgentDescription): AgentInfo {
  return {
    ...always,
    ...(models.length > 0 && { models }),
    ...(modelPatterns.length > 0 && { modelPatterns }),
    ...(accepts.length > 0 && { accepts }),
    ...(internal && { internal }),
  };
}

function refuseIfClosing({ closing }: Runtime): void {
  if (closing) throw shuttingDown();
}

/** `/readyz` needs no key and writes to the store, so its probes are kept at least this far apart. */
const MIN_PROBE_INTERVAL_MS = 50;

const probes = new WeakMap<Runtime, { at: number; pending?: Promise<boolean> }>();

/** Requests that come together share one probe, and a failure is not logged. */
function canWrite(runtime: Runtime): Promise<boolean> {
  const probe = probes.get(runtime) ?? { at: Number.NEGATIVE_INFINITY };
  probes.set(runtime, probe);
  probe.pending ??= sleep(Math.max(0, probe.at + MIN_PROBE_INTERVAL_MS - performance.now())).then(async () => {
    probe.at = performance.now();
    try {
      await runtime.probe();
      return true;
    } catch {
      return false;
    } finally {
      probe.pending = undefined;
    }
  });
  return probe.pending;
}
