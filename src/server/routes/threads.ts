import type { Hono } from "hono";
import type { Runtime } from "../../runtime/runtime.ts";
import type { StoredFile } from "../../runtime/threads/items.ts";
import { fileKind } from "../../schema/files.ts";
import { ItemQuery, Rename, ThreadQuery } from "../../schema/requests.ts";
import { readBody, readQuery } from "../body.ts";
import type { Env } from "../env.ts";
import { allowSilence } from "../respond.ts";

export function addThreadRoutes(app: Hono<Env>, runtime: Runtime): void {
  app.get("/v1/threads", async (c) => Response.json(await runtime.threads(c.var.auth, readQuery(c, ThreadQuery))));

  app.get("/v1/threads/:id", async (c) => Response.json(await runtime.thread(c.var.auth, c.req.param("id"))));

  app.patch("/v1/threads/:id", async (c) => {
    const { title } = await readBody(c.req.raw, Rename, runtime.limits);
    return Response.json(await runtime.renameThread(c.var.auth, c.req.param("id"), title));
  });

  app.delete("/v1/threads/:id", async (c) => {
    allowSilence(c);
    await runtime.deleteThread(c.var.auth, c.req.param("id"));
    return c.body(null, 204);
  });

  app.get("/v1/threads/:id/items", async (c) =>
    Response.json(await runtime.items(c.var.auth, c.req.param("id"), readQuery(c, ItemQuery))),
  );

  app.get("/v1/files/:id", async (c) => download(await runtime.file(c.var.auth, c.req.param("id"))));
}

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
