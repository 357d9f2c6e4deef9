import type { Hono } from "hono";
import type { Env } from "../env.ts";

const YAML = { "content-type": "application/yaml; charset=utf-8" };
const JSON_TYPE = { "content-type": "application/json" };

/** The document is built, and the YAML writer loaded, when it is first asked for. */
export function addOpenApiRoutes(app: Hono<Env>): void {
  let texts: Promise<{ json: string; yaml: string }> | undefined;
  const load = () => (texts ??= import("./document.ts").then(({ writeDocument }) => writeDocument()));
  app.get("/openapi.yaml", async (c) => c.body((await load()).yaml, 200, YAML));
  app.get("/openapi.json", async (c) => c.body((await load()).json, 200, JSON_TYPE));
}
