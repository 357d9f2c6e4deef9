import type { Route, RouteResponse } from "../route.ts";
import { needsKey, TABLE } from "../routes/table.ts";
import { headerRefs, meaningOf, REFUSALS, REQUEST_HEADERS, RESPONSE_HEADERS, retryHeaders } from "./components.ts";
import { componentSchemas, inlineSchema, nameOfBody, schemaRef } from "./schemas.ts";

// Only `npm run openapi` runs this folder. A server loads nothing of it but the result, generated.ts.

const DESCRIPTION = `Runs LLM agents. Nothing that a model or a tool produces reaches a client unless it passed the hooks.

A body is read as JSON whatever its content type. A query parameter that a route does not know is named in the response \
header \`x-hookline-ignored\`. The API grows by addition, so clients must tolerate new event types, item types, fields and \
enum values.`;

/** The OpenAPI document for the table of routes. */
export async function describeRoutes(): Promise<object> {
  const paths: Record<string, Record<string, object>> = {};
  for (const { name, routes } of TABLE) {
    // A path with a trailing slash is only another spelling of the one without.
    for (const route of routes.filter(({ path }) => !path.endsWith("/"))) {
      const path = route.path.replace(/:(\w+)/g, "{$1}");
      paths[path] = { ...paths[path], [route.method]: await describeRoute(route, name) };
    }
  }
  return {
    openapi: "3.1.0",
    info: { title: "hookline", version: "1", description: DESCRIPTION, license: { name: "MIT", identifier: "MIT" } },
    servers: [
      { url: ".", description: "Wherever this document is served." },
      { url: "http://localhost:8787", description: "The default of `hookline serve`." },
    ],
    security: [{ apiKey: [] }, {}],
    tags: TABLE.map(({ name, description }) => ({ name, description })),
    paths,
    components: {
      securitySchemes: {
        apiKey: {
          type: "http",
          scheme: "bearer",
          description: "Needed if the server has `auth`. It names the tenant, and perhaps a user and a role.",
        },
      },
      headers: RESPONSE_HEADERS,
      responses: REFUSALS,
      schemas: componentSchemas(),
    },
  };
}

async function describeRoute(route: Route, tag: string): Promise<object> {
  const { path, operationId, summary, description } = route;
  const body = typeof route.body === "function" ? await route.body() : route.body;
  const parameters = parametersOf(route);
  return {
    operationId,
    tags: [tag],
    summary,
    description,
    security: needsKey(path) ? undefined : [],
    parameters: parameters.length > 0 ? parameters : undefined,
    requestBody: body && { required: true, content: contentOf({ json: nameOfBody(body) }) },
    responses: Object.fromEntries(statusesOf(route).map((status) => [status, describeResponse(route, status)])),
  };
}

function parametersOf({ params = {}, query, headers = [] }: Route): object[] {
  return [
    ...Object.entries(params).map(([name, description]) => ({
      name,
      in: "path",
      required: true,
      description,
      schema: { type: "string" },
    })),
    ...Object.entries(query?.unwrap().shape ?? {}).map(([name, field]) => {
      const { description, standsFor, ...schema } = inlineSchema(field);
      return { name, in: "query", description, schema: standsFor ?? schema };
    }),
    ...headers.map((name) => ({ name, in: "header", ...REQUEST_HEADERS[name] })),
  ];
}

/** Those that a route names, and those that follow from what it takes. */
function statusesOf({ path, params, query, body, responses, refusals = [] }: Route): number[] {
  return [
    ...Object.keys(responses).map(Number),
    ...refusals,
    ...(needsKey(path) ? [401, 403, 500, 503] : [403]),
    ...(params ? [404] : []),
    ...(query ? [400] : []),
    ...(body ? [400, 413] : []),
  ];
}

function describeResponse({ responses, errorForm }: Route, status: number): object {
  const own = responses[status];
  if (!own && !errorForm) return { $ref: `#/components/responses/Error${status}` };
  const description = [own?.description, !own?.type && meaningOf(status)].filter(Boolean).join("\n");
  if (own && (status < 400 || !errorForm))
    return { description, headers: headerRefs(own.headers), content: contentOf(own) };
  return {
    description,
    headers: headerRefs(["x-should-retry", ...retryHeaders(status)]),
    content: contentOf({ json: errorForm === "anthropic" ? "AnthropicError" : "OpenAiError" }),
  };
}

function contentOf({ json, events, type }: Omit<RouteResponse, "description">): object | undefined {
  if (type) return { [type]: { schema: { type: "string" } } };
  if (!json && !events) return undefined;
  return {
    "application/json": json && { schema: Array.isArray(json) ? { anyOf: json.map(schemaRef) } : schemaRef(json) },
    "text/event-stream": events && { schema: schemaRef(events) },
  };
}
