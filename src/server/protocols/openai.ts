import type { Context } from "hono";
import * as z from "zod";
import type { RunHandle } from "../../runtime/readers/handle.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { ERROR_STATUS, type Refusal } from "../../schema/errors.ts";
import type { Approval, StopReason } from "../../schema/events.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import type { Usage } from "../../schema/usage.ts";
import { readBody } from "../body.ts";
import type { Env } from "../env.ts";
import { awaitRun, failureStatus, refuse, runHeaders } from "../respond.ts";
import { ClientTools, Content, MOST_MESSAGES, refuseClientTools, requireAgent, startChat } from "./conversation.ts";
import { failed, type Problem, stopped } from "./ending.ts";
import type { Block, Voice } from "./narrator.ts";
import { DONE, data, narrateRun } from "./stream.ts";

// OpenAI's chat completions. A call in this protocol is one for the client to run, so the agent's are never shown.

export const ChatCompletionRequest = z
  .object({
    model: z.string().optional().describe("The agent. May be left out when the server has one."),
    messages: z
      .array(
        z.object({ role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]), content: Content }),
      )
      .max(MOST_MESSAGES),
    stream: z.boolean().nullish().describe("Unless it is true, this is a blocking run."),
    stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
    tools: ClientTools,
    functions: ClientTools,
  })
  .meta({
    id: "ChatCompletionRequest",
    examples: [{ model: "support", messages: [{ role: "user", content: "hello" }], stream: true }],
  });

export async function complete(c: Context<Env>, runtime: Runtime): Promise<Response> {
  let handle: RunHandle | undefined;
  try {
    const body = await readBody(c.req.raw, ChatCompletionRequest, runtime.limits);
    refuseClientTools("tools", body.tools);
    refuseClientTools("functions", body.functions);
    handle = await startChat(c, runtime, body.model, body.messages, body.stream === true);
    if (!body.stream) return answer(await awaitRun(c, handle));
    const voice = chunkVoice(handle.run, body.stream_options?.include_usage === true);
    return narrateRun(c, runtime, handle, { voice, headers: headersOf(handle.run) });
  } catch (error) {
    return refuseInKind(runtime.refusal(error), handle !== undefined);
  }
}

export function listModels({ agents }: Runtime): Response {
  return Response.json({ object: "list", data: agents.map(({ name }) => modelOf(name)) });
}

export function readModel(runtime: Runtime, id: string): Response {
  try {
    requireAgent(runtime, id);
    return Response.json(modelOf(id));
  } catch (error) {
    return refuseInKind(runtime.refusal(error), false);
  }
}

const modelOf = (id: string) => ({ id, object: "model", created: 0, owned_by: "hookline" });

/** The client would otherwise repeat a 409 or a 5xx, and with it whatever the run's tools did. */
const headersOf = (run: RunSummary) => ({ ...runHeaders(run), "x-request-id": run.id, "x-should-retry": "false" });

function envelope({ id, agent, createdAt }: RunSummary, object: string) {
  return { id: `chatcmpl-${id}`, object, created: Math.floor(Date.parse(createdAt) / 1000), model: agent };
}

function finishReason(stopReason: StopReason | null): string {
  if (stopReason === "max_tokens" || stopReason === "max_steps") return "length";
  return stopReason === "content_filter" || stopReason === "blocked" ? "content_filter" : "stop";
}

function usageOf({ inputTokens, outputTokens }: Usage) {
  return { prompt_tokens: inputTokens, completion_tokens: outputTokens, total_tokens: inputTokens + outputTokens };
}

function answer(run: Run): Response {
  const headers = headersOf(run);
  const fail = (status: number, error: object) => Response.json(error, { status, headers });
  if (run.error) return fail(failureStatus(run.error), runError(run.id, failed(run.error, run.error.message)));
  if (run.status === "paused") return fail(409, approvalError(run.id, run.approvals));
  if (run.status === "cancelled") return fail(409, runError(run.id, stopped("cancelled")));
  if (run.status === "running") {
    return fail(503, runError(run.id, { code: "overloaded", label: "run unfinished", message: UNFINISHED }));
  }

  const reasoning = run.items.flatMap((item) => (item.type === "reasoning" ? [item.text] : [])).join("\n\n");
  const message = {
    role: "assistant",
    content: run.output,
    refusal: run.status === "blocked" ? stopped("blocked").message : null,
    ...(reasoning !== "" && { reasoning_content: reasoning }),
  };
  const choices = [{ index: 0, message, logprobs: null, finish_reason: finishReason(run.stopReason) }];
  return Response.json({ ...envelope(run, "chat.completion"), choices, usage: usageOf(run.usage) }, { headers });
}

/** A repeated request waits for another's run, and stops waiting if this server closes. */
const UNFINISHED = "run unfinished: the server is closing";

function chunkVoice(run: RunSummary, includeUsage: boolean): Voice {
  const head = envelope(run, "chat.completion.chunk");
  const prefix = `data: ${JSON.stringify({ ...head, ...(includeUsage && { usage: null }) }).slice(0, -1)},"choices":`;
  const chunk = (delta: object, finish: string | null = null) =>
    `${prefix}[{"index":0,"delta":${JSON.stringify(delta)},"finish_reason":${JSON.stringify(finish)}}]}\n\n`;
  let spoken = false;

  let previous: Block["kind"] | undefined;
  /** This step has had text. If only reasoning has interrupted that, it goes on in the same paragraph. */
  let continues = false;

  return {
    begin: () => chunk({ role: "assistant", content: "" }),
    stepEnd() {
      continues = false;
      return "";
    },
    blockStart({ kind }) {
      const apart = kind === "text" && spoken && !(continues && previous === "reasoning");
      previous = kind;
      if (kind === "text") spoken = continues = true;
      return apart ? chunk({ content: "\n\n" }) : "";
    },
    blockDelta: ({ kind }, text) => chunk(kind === "text" ? { content: text } : { reasoning_content: text }),
    end(ending) {
      if (ending.status === "paused") return data(approvalError(run.id, ending.approvals));
      if (ending.status === "failed" || ending.status === "cancelled") return data(runError(run.id, ending.problem));
      const last =
        ending.status === "completed"
          ? chunk({}, finishReason(ending.stopReason))
          : chunk({ refusal: ending.problem.message }, finishReason("blocked"));
      const usage = includeUsage && ending.usage ? data({ ...head, choices: [], usage: usageOf(ending.usage) }) : "";
      return last + usage + DONE;
    },
  };
}

function runError(runId: string, { code, message, ...details }: Problem, more?: object) {
  return { error: { message, type: "run_error", code, param: null, details: { runId, ...details, ...more } } };
}

function approvalError(runId: string, approvals: readonly Approval[]) {
  const label = "approval required";
  const routes = approvals.map(({ approvalId }) => `POST /v1/runs/${runId}/approvals/${approvalId}`);
  const message = `${label}: run ${runId} is paused; decide with ${routes.join(" and ")}`;
  return runError(runId, { code: "approval_required", label, message }, { approvals });
}

const ERROR_TYPES: Partial<Record<number, string>> = {
  403: "permission_error",
  429: "rate_limit_error",
  500: "server_error",
  503: "server_error",
};

function refuseInKind(refusal: Refusal, runExists: boolean): Response {
  const { code, message, details } = refusal;
  const [field] = (details?.fields ?? []) as { path: string }[];
  const type = ERROR_TYPES[ERROR_STATUS[code]] ?? "invalid_request_error";
  const response = refuse(refusal, { error: { message, type, code, param: field?.path || null, details } });
  if (runExists || !details?.retryAfter) response.headers.set("x-should-retry", "false");
  return response;
}
