import type { Hono } from "hono";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Env } from "../env.ts";

/** Loads a protocol when it is first asked for, so that a server pays at startup for none of them. */
function lazy<Module>(load: () => Promise<Module>): () => Promise<Module> {
  let loading: Promise<Module> | undefined;
  return () => (loading ??= load());
}

const openai = lazy(() => import("./openai.ts"));
const aiSdk = lazy(() => import("./ai-sdk.ts"));
const agUi = lazy(() => import("./ag-ui.ts"));

/** The protocols of other people's clients. Each reads its own form of request, and encodes the same feed. */
export function addProtocolRoutes(app: Hono<Env>, runtime: Runtime): void {
  app.post("/v1/chat/completions", async (c) => (await openai()).complete(c, runtime));
  app.get("/v1/models", async () => (await openai()).listModels(runtime));
  app.get("/v1/models/:id", async (c) => (await openai()).readModel(runtime, c.req.param("id")));
  app.post("/v1/ai-sdk/:agent", async (c) => (await aiSdk()).chat(c, runtime, c.req.param("agent")));
  app.post("/v1/ag-ui/:agent", async (c) => (await agUi()).runAgent(c, runtime, c.req.param("agent")));
}
