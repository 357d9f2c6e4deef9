import { AuditQuery } from "../../schema/audit.ts";
import { UsageQuery } from "../../schema/requests.ts";
import type { Me } from "../../schema/runs.ts";
import { allowSilence, jsonResponse, streamedBody } from "../respond.ts";
import { type Route, route } from "../route.ts";

const USER = { user: "The caller's own user, or for an admin any." };

export const PEOPLE_ROUTES: Route[] = [
  route({
    method: "get",
    path: "/v1/me",
    operationId: "getMe",
    summary: "Read the caller's identity",
    responses: { 200: { description: "Who the credentials name.", json: "Me" } },
    handle(c) {
      // `claims` may hold a token that is meant for tools, so it is never sent back.
      const { tenant, user = null, role = null, canApprove } = c.var.auth;
      return c.json({ tenant, user, role, canApprove } satisfies Me);
    },
  }),
  route({
    method: "get",
    path: "/v1/usage",
    operationId: "getUsage",
    summary: "Add up runs, tokens and cost",
    query: UsageQuery,
    responses: { 200: { description: "What the caller may see, in order of key.", json: "UsageReport" } },
    handle: async (c, runtime) => jsonResponse({ data: await runtime.usage(c.var.auth, c.req.valid("query")) }),
  }),
  route({
    method: "get",
    path: "/v1/audit",
    operationId: "listAudit",
    summary: "List what hooks and approvers did",
    description: "For admins. An entry outlives its thread, but its `reason` does not.",
    query: AuditQuery,
    responses: { 200: { description: "A page of the tenant's entries, newest first.", json: "AuditPage" } },
    handle: async (c, runtime) => jsonResponse(await runtime.audit(c.var.auth, c.req.valid("query"))),
  }),
  route({
    method: "delete",
    path: "/v1/users/:user",
    operationId: "eraseUser",
    summary: "Erase a user's threads",
    description: "Unfinished runs are cancelled. The tenant's totals and audit log stay, without the user's name.",
    params: USER,
    responses: { 204: { description: "They are erased." } },
    async handle(c, runtime) {
      allowSilence(c);
      await runtime.eraseUser(c.var.auth, c.req.param("user"));
      return c.body(null, 204);
    },
  }),
  route({
    method: "get",
    path: "/v1/users/:user/export",
    operationId: "exportUser",
    summary: "Export a user's threads, runs, files and usage",
    params: USER,
    responses: {
      200: {
        description:
          "Lines of `{ type, [type]: … }`: `thread`, `run`, `file`, `usage`, and `error` if it was cut short.",
        type: "application/x-ndjson",
      },
    },
    async handle(c, runtime) {
      const lines = runtime.exportUser(c.var.auth, c.req.param("user"));
      allowSilence(c);
      const headers = { "content-type": "application/x-ndjson", "cache-control": "private, no-store" };
      return new Response(await streamedBody(lines, runtime), { headers });
    },
  }),
];
