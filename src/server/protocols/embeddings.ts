import type { Context } from "hono";
import * as z from "zod";
import { failedProblem, stoppedProblem } from "../../dialects/encoder.ts";
import { openAiError, relayedError } from "../../dialects/error-forms.ts";
import type { Embedded } from "../../runtime/entrance/embedding.ts";
import { notAccepted } from "../../runtime/run/plan.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { wrongField } from "../../schema/errors.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { Run } from "../../schema/runs.ts";
import type { Env } from "../env.ts";
import { allowSilence, awaitRun, failureInit, jsonResponse, runHeaders } from "../respond.ts";
import { findTarget } from "./models.ts";

// OpenAI's embeddings route.

/** As many as OpenAI takes. */
export const MAX_INPUTS = 2048;

export const EmbeddingsRequest = z.looseObject({
  model: z.string().optional().describe("An agent, or a name that its `models` has."),
  input: z.unknown(),
  encoding_format: z.enum(["float", "base64"]).nullish(),
  dimensions: z.int().positive().nullish(),
});
export type EmbeddingsRequest = z.infer<typeof EmbeddingsRequest>;

/** These mean something on the routes that keep a conversation. */
const IGNORED_HEADERS = ["idempotency-key", "x-thread-id"];

export async function createEmbeddings(c: Context<Env>, runtime: Runtime, body: EmbeddingsRequest): Promise<Response> {
  const { model: name, input, encoding_format, dimensions, ...fields } = body;
  const { agent, model } = findTarget(runtime, name);
  if (!agent.accepts?.includes("passthrough")) throw notAccepted(agent.name, "input", "passthrough");
  const format = { encoding_format, dimensions } as JsonObject;
  const job = { agent: agent.name, model, input: readInput(input), format, fields: fields as JsonObject };

  allowSilence(c);
  const { headers: sent, signal } = c.req.raw;
  const handle = await runtime.embed(job, { auth: c.var.auth, headers: sent, signal });
  const run = await awaitRun(c, handle);
  const ignored = IGNORED_HEADERS.filter((header) => sent.has(header)).join(", ");
  const headers = { ...runHeaders(run), "x-request-id": run.id, ...(ignored && { "x-hookline-ignored": ignored }) };
  const { vectors = [], failure } = handle.embedded;
  if (run.status !== "completed") return errorResponse(run, failure, headers);

  const data = vectors.map(({ index, embedding }) => ({ object: "embedding", index, embedding }));
  const { inputTokens } = run.usage;
  const usage = { prompt_tokens: inputTokens, total_tokens: inputTokens };
  return jsonResponse({ object: "list", data, model: name ?? agent.name, usage }, { headers });
}

function readInput(input: unknown): string | string[] {
  if (typeof input === "string") return input;
  if (Array.isArray(input) && (typeof input[0] === "number" || Array.isArray(input[0]))) {
    const advice = "In LangChain for Python, set check_embedding_ctx_length=False";
    throw wrongField("input", `Send text, since no hook can read tokens. ${advice}`, "unsupported");
  }
  const isList = Array.isArray(input) && input.length > 0 && input.length <= MAX_INPUTS;
  if (isList && input.every((text) => typeof text === "string")) return input;
  throw wrongField("input", `Must be a string, or an array of 1 to ${MAX_INPUTS} strings`);
}

function errorResponse(run: Run, failure: Embedded["failure"], headers: Record<string, string>): Response {
  const { error } = run;
  if (failure?.refusal && error?.code === "model_error") {
    const relayed = relayedError(failure.refusal, failure.message, "chat", true);
    return Response.json(openAiError(relayed), {
      status: relayed.status,
      headers: { ...failure.refusal.headers, ...headers },
    });
  }
  const isBlocked = run.status === "blocked";
  const { code, message } = error
    ? failedProblem(error, error.code === "model_error" ? (failure?.message ?? error.message) : error.message)
    : stoppedProblem(isBlocked ? "blocked" : "cancelled", run.reason);
  const init = error ? failureInit(error, headers) : { status: isBlocked ? 403 : 409, headers };
  // No tool has run, so a provider that could not be reached is worth another try.
  if (code !== "model_error") init.headers = { ...init.headers, "x-should-retry": "false" };
  return Response.json(
    openAiError({ status: init.status, code, message, details: { runId: run.id }, isOfRun: true }),
    init,
  );
}
