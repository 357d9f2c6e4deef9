import type { Context, Hono } from "hono";
import { anthropicError, type ErrorForm, openAiError } from "../../dialects/errors.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { lazy } from "../../util/async.ts";
import type { Env } from "../env.ts";
import { isAnthropic, refuseIn } from "./refusals.ts";

const gateway = lazy(() => import("./gateway.ts"));
const models = lazy(() => import("./models.ts"));
const aiSdk = lazy(() => import("./ai-sdk.ts"));
const agUi = lazy(() => import("./ag-ui.ts"));

const ERROR_FORMS: Record<string, (c: Context) => ErrorForm> = {
  "/v1/chat/completions": () => openAiError,
  "/v1/responses": () => openAiError,
  "/v1/messages/*": () => anthropicError,
  "/v1/models/*": (c) => (isAnthropic(c) ? anthropicError : openAiError),
};

/** Comes before auth, so that its refusals too are in the form that a provider's client reads. */
export function addErrorForms(app: Hono<Env>): void {
  for (const [path, formFor] of Object.entries(ERROR_FORMS)) {
    app.use(path, (c, next) => {
      c.set("refuse", (refusal) => refuseIn(formFor(c), refusal));
      return next();
    });
  }
}

/** The protocols of other people's clients. Each parses its own form of request, and encodes the same feed. */
export function addProtocolRoutes(app: Hono<Env>, runtime: Runtime): void {
  app.post("/v1/chat/completions", async (c) => (await gateway()).createChatCompletion(c, runtime));
  app.post("/v1/responses", async (c) => (await gateway()).createResponse(c, runtime));
  app.post("/v1/messages", async (c) => (await gateway()).createMessage(c, runtime));
  app.post("/v1/messages/count_tokens", async (c) => (await gateway()).countTokens(c, runtime));
  app.get("/v1/models", async (c) => (await models()).listModels(c, runtime));
  app.get("/v1/models/:id", async (c) => (await models()).readModel(c, runtime, c.req.param("id")));
  app.post("/v1/ai-sdk/:agent", async (c) => (await aiSdk()).chat(c, runtime, c.req.param("agent")));
  app.get("/v1/ai-sdk/:agent/:chatId/messages", async (c) => (await aiSdk()).readStoredChat(c, runtime));
  app.get("/v1/ai-sdk/:agent/:chatId/stream", async (c) => (await aiSdk()).resumeStream(c, runtime));
  app.delete("/v1/ai-sdk/:agent/:chatId/stream", async (c) => (await aiSdk()).stopStream(c, runtime));
  app.post("/v1/ag-ui/:agent", async (c) => (await agUi()).runAgent(c, runtime, c.req.param("agent")));
}
