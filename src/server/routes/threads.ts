import type { StoredFile } from "../../runtime/threads/items.ts";
import { fileKind } from "../../schema/files.ts";
import { ItemQuery, Rename, ThreadQuery } from "../../schema/requests.ts";
import { allowSilence, jsonResponse } from "../respond.ts";
import { type Route, route } from "../route.ts";

const THREAD = { id: "The thread." };

export const THREAD_ROUTES: Route[] = [
  route({
    method: "get",
    path: "/v1/threads",
    operationId: "listThreads",
    summary: "List threads",
    query: ThreadQuery,
    responses: { 200: { description: "Threads.", json: "ThreadPage" } },
    handle: async (c, runtime) => Response.json(await runtime.threads(c.var.auth, c.req.valid("query"))),
  }),
  route({
    method: "get",
    path: "/v1/threads/:id",
    operationId: "getThread",
    summary: "Read a thread's title and owner",
    params: THREAD,
    responses: { 200: { description: "The thread.", json: "Thread" } },
    handle: async (c, runtime) => Response.json(await runtime.thread(c.var.auth, c.req.param("id"))),
  }),
  route({
    method: "patch",
    path: "/v1/threads/:id",
    operationId: "renameThread",
    summary: "Set a thread's title",
    params: THREAD,
    body: Rename,
    responses: { 200: { description: "The thread.", json: "Thread" } },
    handle: async (c, runtime) =>
      Response.json(await runtime.renameThread(c.var.auth, c.req.param("id"), c.req.valid("json").title)),
  }),
  route({
    method: "delete",
    path: "/v1/threads/:id",
    operationId: "deleteThread",
    summary: "Delete a thread, with its runs, items and frames",
    description: "A paused run is cancelled first. A running one makes this `thread_busy`.",
    params: THREAD,
    responses: { 204: { description: "It is deleted." } },
    refusals: [409],
    async handle(c, runtime) {
      allowSilence(c);
      await runtime.deleteThread(c.var.auth, c.req.param("id"));
      return c.body(null, 204);
    },
  }),
  route({
    method: "get",
    path: "/v1/threads/:id/items",
    operationId: "listItems",
    summary: "Read a thread's history",
    params: THREAD,
    query: ItemQuery,
    responses: { 200: { description: "Items, oldest first.", json: "ItemPage" } },
    handle: async (c, runtime) =>
      jsonResponse(await runtime.items(c.var.auth, c.req.param("id"), c.req.valid("query"))),
  }),
  route({
    method: "get",
    path: "/v1/files/:id",
    operationId: "getFile",
    summary: "Download a file of a thread",
    params: { id: "The `id` of one of an item's `files`." },
    responses: { 200: { description: "The file as an attachment. Text is as the filters left it.", type: "*/*" } },
    handle: async (c, runtime) => download(await runtime.file(c.var.auth, c.req.param("id"))),
  }),
];

/** A user's file may be HTML or SVG, so these headers keep a browser from showing it as a page of this origin. */
function download({ mediaType, name, data }: StoredFile): Response {
  const headers = {
    "content-type": fileKind(mediaType) === "text" ? `${mediaType}; charset=utf-8` : mediaType,
    "content-disposition": name ? `attachment; ${fileNameOf(name)}` : "attachment",
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "cache-control": "private, no-store",
  };
  return new Response(data, { headers });
}

/** RFC 6266: a plain name for old clients, and the real one escaped. */
function fileNameOf(name: string): string {
  const escaped = encodeURIComponent(name.toWellFormed()).replace(/['()*]/g, (c) => `%${c.charCodeAt(0).toString(16)}`);
  return `filename="${name.replace(/[^\w .-]/g, "_")}"; filename*=UTF-8''${escaped}`;
}
