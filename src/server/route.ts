import { zValidator } from "@hono/zod-validator";
import type { Context, Hono, MiddlewareHandler } from "hono";
import type { ParamKeys } from "hono/types";
import type * as z from "zod";
import type { Runtime } from "../runtime/runtime.ts";
import type { ErrorStatus } from "../schema/errors.ts";
import { andThen } from "../util/async.ts";
import { validateBody } from "../util/validate.ts";
import { readJsonBody, requireWithin } from "./body.ts";
import type { Env } from "./env.ts";
import type { RequestHeader, ResponseHeader } from "./openapi/components.ts";
import type { SchemaName } from "./openapi/schemas.ts";
import type { ErrorFormName } from "./protocols/refusals.ts";
import { nameIgnored, refusalResponse } from "./respond.ts";

/** One operation, as data. `mount` serves it, and `npm run openapi` describes it. */
export interface Route<Path extends string = string, Query = unknown, Body = unknown> {
  method: "get" | "post" | "patch" | "delete";
  path: Path;
  operationId: string;
  summary: string;
  description?: string;
  /** What each `:name` in the path is. A wrong one is simply not found, so they have no schemas. */
  params?: Record<ParamKeys<Path>, string>;
  /** A parameter is always text. If that stands for another type, its `meta` gives the JSON Schema as `standsFor`. */
  query?: z.ZodLazy<z.ZodObject & z.ZodType<Query>>;
  /** The request's headers that the handler reads. */
  headers?: RequestHeader[];
  /** A function loads the schema when the first request comes. */
  body?: z.ZodType<Body> | (() => Promise<z.ZodType<Body>>);
  /** The agent that a body is for. With this, a body may be as large as `fileBodyBytes` if that agent accepts files. */
  agentOf?(c: RouteContext<Path, Query, NoInfer<Body>>, runtime: Runtime): string | undefined;
  /** May refuse a request before anything of it is read. */
  guard?(c: Context<Env, Path>, runtime: Runtime): unknown;
  responses: Record<number, RouteResponse>;
  /** The statuses of its refusals, beyond those that any route with a key, a parameter or a body has. */
  refusals?: ErrorStatus[];
  /** A provider's route refuses in that provider's form. */
  errorForm?: ErrorFormName;
  handle(c: RouteContext<Path, Query, Body>, runtime: Runtime): Response | Promise<Response>;
}

export type RouteContext<Path extends string = string, Query = unknown, Body = unknown> = Context<
  Env,
  Path,
  { out: { query: Query; json: Body } }
>;

/**
 * Schemas are given by name, so that a server does not load those that only the document needs. An error with no schema
 * has the route's own form, and the document adds the error codes of its status to the description.
 */
export interface RouteResponse {
  description: string;
  headers?: ResponseHeader[];
  json?: SchemaName | SchemaName[];
  /** The `data` of each server-sent event. */
  events?: SchemaName;
  /** The media type of any other body. */
  type?: string;
}

export const RUN_HEADERS: ResponseHeader[] = ["x-run-id", "x-thread-id"];

/** The `refusals` of a route that starts a run. */
export const STARTING: ErrorStatus[] = [404, 409, 422, 429];

/** Types a route's handler by its own path, query and body. */
export function route<Path extends string, Query, Body>(declared: Route<Path, Query, Body>): Route {
  return declared as unknown as Route;
}

export function mount(app: Hono<Env>, runtime: Runtime, route: Route): void {
  const { method, path, query, body, guard, handle } = route;
  const readQuery: MiddlewareHandler<Env> | undefined =
    query && zValidator("query", query, undefined, { validationFunction: parseQuery });
  const readBody = body && bodyReader(route, body, runtime);

  // The steps are one handler, since each handler is a cost for every request, and for the router at startup.
  async function serve(c: Context<Env>): Promise<Response> {
    guard?.(c, runtime);
    if (readQuery) await readQuery(c, proceed);
    if (readBody) await readBody(c);
    return handle(c, runtime);
  }

  async function serveAndName(c: Context<Env>, ignored: readonly string[]): Promise<Response> {
    c.res = await serve(c).catch((error) => {
      // Hono would set this, and the middleware of an app that this one is mounted in may read it.
      c.error = error;
      return refusalResponse(c, runtime.refusal(error));
    });
    nameIgnored(c, ignored);
    return c.res;
  }

  app.on(method, path, (c) => {
    const ignored = c.req.url.includes("?") ? ignoredParameters(c.req.queries(), query) : [];
    return ignored.length > 0 ? serveAndName(c, ignored) : serve(c);
  });
}

const proceed = async (): Promise<void> => {};

/** The parameters that a route does not know. Of one that is repeated only the first counts, so `limit[1]` is ignored. */
function ignoredParameters(sent: Record<string, string[]>, query: Route["query"]): string[] {
  const known = Object.keys(query?._zod.innerType.shape ?? {});
  return Object.entries(sent).flatMap(([name, values]) =>
    known.includes(name) ? values.slice(1).map((_, i) => `${name}[${i + 1}]`) : [name],
  );
}

type Parsed<T> = z.ZodSafeParseSuccess<T> | Promise<z.ZodSafeParseSuccess<T>>;

/** Left to itself, `zValidator` would parse in one piece, and answer a mistake in a form of its own. */
function parse<T>(schema: z.ZodType<T>, value: unknown): Parsed<T> {
  return andThen(validateBody(schema, value), (data) => ({ success: true, data })) as Parsed<T>;
}

function parseQuery<T>(schema: z.ZodType<T>, query: Record<string, string | string[]>): Parsed<T> {
  return parse(schema, Object.fromEntries(Object.entries(query).map(([name, values]) => [name, [values].flat()[0]])));
}

/** Gives a function that reads a request's body within the limits, and validates it for `c.req.valid("json")`. */
function bodyReader(
  { agentOf }: Route,
  body: NonNullable<Route["body"]>,
  runtime: Runtime,
): (c: Context<Env>) => Promise<void> {
  const { agents, limits } = runtime;
  const takingFiles = agents.filter(({ accepts }) => accepts.includes("files"));
  const maxBytes = agentOf && takingFiles.length > 0 ? limits.fileBodyBytes : limits.bodyBytes;
  const labelledJson = new Request("http://localhost", { headers: { "content-type": "application/json" } });
  let validator: MiddlewareHandler<Env> | undefined;

  return async (c) => {
    const { raw } = c.req;
    const { json, bytes } = await readJsonBody(raw, maxBytes, limits);
    validator ??= zValidator("json", typeof body === "function" ? await body() : body, undefined, {
      validationFunction: parse,
    });

    // `zValidator` takes a body for `{}` unless it is labelled as JSON, which `curl -d` does not do. So it is shown a
    // request with that label until it asks for the body, and is then given the one that was read within the limits.
    c.req.raw = labelledJson;
    c.req.json = async () => {
      c.req.raw = raw;
      return json as never;
    };
    await validator(c, proceed);
    const name = bytes > limits.bodyBytes ? agentOf?.(c, runtime) : undefined;
    const agent = name === undefined ? undefined : agents.find((one) => one.name === name);
    if (agent && !takingFiles.includes(agent)) requireWithin(bytes, limits.bodyBytes);
  };
}
