import { setTimeout as sleep } from "node:timers/promises";
import type { Run } from "../src/schema/runs.ts";
import { inParallel } from "../test/support/parallel.ts";
import { type Random, seeded } from "../test/support/random.ts";
import type { Cluster } from "./cluster.ts";
import { examplesFor } from "./examples.ts";
import { badBody, badHeader, badUrlText } from "./mutations.ts";
import { type Result, tally } from "./report.ts";

const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
const QUERY = ["limit", "cursor", "threadId", "agent", "status", "after", "user", "by", "from", "to", "internal"];
const HEADERS = [
  "authorization",
  "idempotency-key",
  "last-event-id",
  "x-thread-id",
  "accept",
  "content-type",
  "origin",
  "x-api-key",
  "anthropic-version",
  "cookie",
];

interface Route {
  method: string;
  path: string;
  hasBody: boolean;
  /** A good body, if the document has one. */
  example?: object;
}

type Probe = RequestInit & { path: string };

/** Spoils requests to every route of the OpenAPI document until `count` of them have been refused. */
export async function sendBadRequests(cluster: Cluster, seed: number, count: number) {
  const routes = await readRoutes(cluster);
  // A route with a body has far more ways to go wrong.
  const turns = routes.flatMap((route): Route[] => Array(route.hasBody ? 8 : 1).fill(route));
  const statuses: number[] = [];
  const faults: string[] = [];
  let refused = 0;
  let paused = await pausedRun(cluster);

  function* numbers() {
    for (let i = 0; refused < count && faults.length < 100 && cluster.crashes.length === 0; i++) yield i;
  }
  await inParallel(8, numbers(), async (i) => {
    // Some requests are harmless enough to get through, and decide, cancel or delete the run.
    if (i % 100 === 99) paused = await pausedRun(cluster);
    const probe = spoil(seeded(seed, `request ${i}`), turns[i % turns.length] as Route, paused);
    const { status, fault } = await send(cluster, probe);
    statuses.push(status);
    if (status >= 400) refused++;
    if (fault) faults.push(`${fault} for request ${i}: ${JSON.stringify(probe)}`);
  });

  const canary = await send(cluster, { path: "/v1/runs", headers: { authorization: "Bearer canary" } });
  const crashes = [...cluster.crashes];
  await cluster.crash();
  await sleep(0);
  const results: Result[] = [
    { check: "server errors, or no answer", findings: faults, canFail: canary.fault !== undefined },
    { check: "crashes", findings: crashes, canFail: cluster.crashes.length > crashes.length },
  ];
  return { summary: `${statuses.length} sent to ${routes.length} routes: ${tally(statuses)}`, results };
}

async function readRoutes(cluster: Cluster): Promise<Route[]> {
  const { paths, components } = await (await cluster.fetch("/openapi.json")).json();
  return Object.keys(paths).flatMap((path) =>
    Object.keys(paths[path]).map((method) => {
      const name = paths[path][method].requestBody?.content["application/json"].schema.$ref.split("/").at(-1);
      return {
        method: method.toUpperCase(),
        path,
        hasBody: name !== undefined,
        example: components.schemas[name]?.examples?.[0],
      };
    }),
  );
}

/** Real ids take a request past the first 404. */
async function pausedRun(cluster: Cluster): Promise<Run> {
  const content = 'plan [[{"name":"pay","input":{"key":"pay"}}]]';
  const body = JSON.stringify({
    input: [{ role: "user", content, files: [{ mediaType: "text/plain", data: "YQ==" }] }],
  });
  const started = await cluster.fetch("/v1/runs/stream", { method: "POST", body });
  await started.text();
  return (await cluster.fetch(`/v1/runs/${started.headers.get("x-run-id")}`)).json();
}

function spoil(random: Random, route: Route, run: Run): Probe {
  const approvalId = run.approvals[0]?.approvalId ?? "";
  const fileId = run.items.flatMap((item) => (item.type === "message" && item.files) || [])[0]?.id;
  const id = { threads: run.threadId, models: run.agent, files: fileId }[route.path.split("/")[2] ?? ""] ?? run.id;
  const good: Record<string, string> = { id, approvalId, agent: run.agent, chatId: run.threadId, user: "nobody" };
  const example = route.hasBody && random.pick([route.example, ...examplesFor(route.path, run)].filter(Boolean));
  const spoilt = random.pick(["path", "query", "header", "method", ...Array(example ? 16 : 0).fill("body")]);
  const spoils = (part: string) => part === spoilt || random.chance(0.04);

  let path = route.path.replace(/\{(\w+)}/g, (_, name) => (spoils("path") ? badUrlText(random) : (good[name] ?? "")));
  if (path === route.path && spoils("path")) path += `/${badUrlText(random)}`;
  if (spoils("query")) path += `?${random.pick(QUERY)}=${badUrlText(random)}`;
  const headers = spoils("header") ? { [random.pick(HEADERS)]: badHeader(random) } : {};
  const method = spoils("method") ? random.pick(METHODS) : route.method;
  if (!example || !["POST", "PUT", "PATCH"].includes(method)) return { path, method, headers };
  return { path, method, headers, body: spoils("body") ? badBody(random, example) : JSON.stringify(example) };
}

async function send(cluster: Cluster, { path, ...init }: Probe): Promise<{ status: number; fault?: string }> {
  const done = new AbortController();
  try {
    const signal = AbortSignal.any([done.signal, AbortSignal.timeout(30_000)]);
    const response = await cluster.fetch(path, { ...init, signal, redirect: "manual" });
    const { status } = response;
    // To follow a paused run is to wait for its decision.
    if (status === 200 && path.includes("/events")) return { status };
    const text = await response.text();
    const unbuiltConsole = status === 503 && path.startsWith("/console");
    // The model's answer need not fit a schema that has been spoilt.
    const misfit = status === 502 && text.includes("invalid output");
    const failed =
      status >= 500 ? !unbuiltConsole && !misfit : /^data: .*"(store_error|interrupted|model_error)"/m.test(text);
    return { status, fault: failed ? `${status} ${text.slice(-200)}` : undefined };
  } catch (error) {
    return { status: 0, fault: String(error) };
  } finally {
    done.abort();
  }
}
