import { CallBlocked } from "../../hooks/errors.ts";
import { filterString } from "../../hooks/text-filters.ts";
import { callersRefusal, type Embeddings, type Model, ModelError } from "../../models/model.ts";
import { firstCalled } from "../../models/prices.ts";
import { wrongField } from "../../schema/errors.ts";
import type { ProviderRefusal } from "../../schema/events.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { Message } from "../../schema/messages.ts";
import { type Input, inputMessages } from "../../schema/requests.ts";
import { blocked, type Outcome } from "../loop/loop.ts";
import { filterRefusal } from "../passthrough/reply.ts";
import { driverHandle, type RunHandle } from "../readers/follow.ts";
import { create, prepare, type Starter } from "../requests.ts";
import { modelOf } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import type { Services } from "../services.ts";
import { callModel } from "./entrance.ts";

// Embedding is a run of one model call that stores no text. So it is admitted, guarded, timed and counted as any other.

export interface EmbeddingJob {
  agent: string;
  model?: string;
  input: string | string[];
  /** What says how the vectors are to be written. It holds none of the caller's text. */
  format: JsonObject;
  /** The caller's other fields, which pass the masks. */
  fields: JsonObject;
}

/** What only the caller is given, and is never stored. Read it once the run has ended. */
export interface Embedded {
  vectors?: Embeddings["vectors"];
  /** The message of a `ModelError`, and any refusal of the provider's, as the text filters left them. */
  failure?: { message: string; refusal?: ProviderRefusal };
}

export interface EmbeddingHandle extends RunHandle {
  readonly embedded: Embedded;
}

type Embedder = Model & Required<Pick<Model, "embed">>;

const canEmbed = (model: Model): model is Embedder => model.embed !== undefined;

export async function embed(
  services: Services,
  job: EmbeddingJob,
  starter: Pick<Starter, "auth" | "headers" | "signal">,
): Promise<EmbeddingHandle> {
  const input = [job.input].flat().map((content) => ({ role: "user" as const, content }));
  const request = { agent: job.agent, input, ...(job.model !== undefined && { model: job.model }) };
  const start = await prepare(services, request, { ...starter, streamed: false, protocol: "embeddings" });
  const model = modelOf(start.agent, start.plan);
  if (!canEmbed(model)) {
    const message = `The model "${model.name}" makes no embeddings; openaiCompatible() and openaiResponses() can`;
    throw wrongField("model", message, "unsupported");
  }
  const embedded: Embedded = {};
  const run = await create(services, {
    ...start,
    // The hooks that guard it are those of both modes.
    mode: start.agent.modes.includes("blocking") ? "blocking" : "stream",
    embed: (run, admitted) => runEmbedding(run, model, job, admitted, embedded),
  });
  // With no idempotency key, there is no earlier run to be given.
  return { ...driverHandle(run as ActiveRun), embedded };
}

async function runEmbedding(
  run: ActiveRun,
  model: Embedder,
  job: EmbeddingJob,
  admitted: Input,
  embedded: Embedded,
): Promise<Outcome> {
  try {
    await callModel(run, {
      purpose: "embedding",
      model: asReplying(model, job, embedded),
      request: { instructions: "", tools: [], settings: {}, embeddingFields: job.fields },
      messages: inputMessages(admitted).map(({ role, content }) => ({ role, content })),
      onBatch() {},
    });
    if (!embedded.vectors) throw new ModelError("a hook answered in place of the model, and so there are no vectors");
    return { status: "completed", stopReason: "end" };
  } catch (error) {
    if (error instanceof CallBlocked) return blocked(error.message);
    if (!(error instanceof ModelError)) throw error;
    embedded.failure = await filtered(run, error);
    // The provider's words may quote the input, so the run's record gets only ours.
    throw new ModelError(error.summary);
  }
}

/** The model as one whose reply is empty. Its vectors go to `embedded`, since no hook could read them. */
function asReplying(model: Embedder, { input: sent, format }: EmbeddingJob, embedded: Embedded): Model {
  // Of a `fallback`, only the first model embeds.
  const used = firstCalled(model);
  return {
    name: used.name,
    provider: used.provider,
    price: used.price,
    apiUrl: used.apiUrl,
    async *stream({ messages, embeddingFields, signal, maxFrameBytes, monitor, caller }) {
      const texts = textsOf(messages, [sent].flat().length);
      const input = typeof sent === "string" ? (texts[0] as string) : texts;
      const request = { input, fields: { ...embeddingFields, ...format }, signal, maxFrameBytes, monitor, caller };
      const { vectors, inputTokens, cost } = await model.embed(request);
      embedded.vectors = vectors;
      yield [{ type: "finish", reason: "stop", usage: { inputTokens, outputTokens: 0, cost } }];
    },
  };
}

/** The caller matches vectors to its inputs by their places, so a hook may change texts, but not how many there are. */
function textsOf(messages: readonly Message[], count: number): string[] {
  const texts = messages.flatMap((message) => (message.role === "user" ? message.content : []));
  if (messages.length === count && texts.length === count) return texts;
  throw new ModelError(`a hook must leave one user message for each input when ctx.purpose is "embedding"`);
}

async function filtered({ hooks }: ActiveRun, error: ModelError): Promise<Embedded["failure"]> {
  const filters = hooks.at("onText");
  const refusal = callersRefusal(error);
  // What the provider says of the server's own key is not for the caller.
  const message = error.refusal && !refusal ? error.summary : await filterString(filters, "notice", error.message);
  return { message, refusal: refusal && (await filterRefusal(filters, refusal)) };
}
