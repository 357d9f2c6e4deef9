import { ConfigError } from "../schema/errors.ts";
import { partDecoder, sdkError } from "./ai-sdk/decoder.ts";
import { asFields } from "./decoder.ts";
import { publishable, unfinished } from "./failures.ts";
import {
  alternate,
  assistantParts,
  objectInput,
  type PartWriter,
  resultText,
  type ToolMessage,
  type Turn,
  userTurn,
} from "./fit/parts.ts";
import type { Model, ModelEvent, ModelRequest } from "./model.ts";
import { waitToRetry } from "./retry.ts";

/** A language model from an AI SDK provider package, of specification v2 (AI SDK 5) or later. */
export interface AiSdkModel {
  readonly specificationVersion: string;
  readonly modelId: string;
  /** `never`, because the type of the options differs with each version. */
  doStream(options: never): PromiseLike<{ stream: ReadableStream<unknown> }>;
}

/** Runs any AI SDK language model, such as `google("gemini-2.5-flash")`. */
export function fromAiSdk(model: AiSdkModel): Model {
  if (typeof model?.doStream !== "function") {
    throw new ConfigError('fromAiSdk(): expected a language model, such as openai("gpt-5"), not a provider or a name');
  }
  if (model.specificationVersion === "v1") {
    throw new ConfigError("fromAiSdk(): this model is of specification v1; upgrade its provider package");
  }
  return { name: model.modelId, stream: (request) => streamParts(model, request) };
}

async function* streamParts(model: AiSdkModel, request: ModelRequest): AsyncGenerator<ModelEvent[], void> {
  const { signal } = request;
  for (let tries = 1; ; tries++) {
    let batch: ModelEvent[] = [];
    let reader: ReadableStreamDefaultReader<unknown> | undefined;
    let yielded = false;
    const decode = partDecoder((event) => batch.push(event));
    // Cancelling its stream does not reach the socket in every provider, and its signal does not end every stream.
    const call = new AbortController();
    const stop = (): void => {
      call.abort(signal.reason);
      reader?.cancel().catch(() => {});
    };
    let finished = false;

    try {
      signal.throwIfAborted();
      signal.addEventListener("abort", stop);
      reader = (await model.doStream(callOptions(request, call.signal) as never)).stream.getReader();
      while (!finished) {
        signal.throwIfAborted();
        const { done, value } = await reader.read();
        if (done) throw unfinished();
        finished = decode(asFields(value));
        if (batch.length === 0) continue;
        yielded = true;
        yield batch;
        batch = [];
      }
      return;
    } catch (error) {
      signal.throwIfAborted();
      stop();
      const failure = sdkError(error);
      if (yielded || !(await waitToRetry(failure, tries, signal))) throw publishable(failure, []);
    } finally {
      signal.removeEventListener("abort", stop);
      // After a finish, the body is left to end by itself, which keeps its connection.
      if (!finished) stop();
    }
  }
}

function callOptions({ instructions, messages, tools, settings }: ModelRequest, abortSignal: AbortSignal): object {
  // A call's metadata may point at the provider's own record of it, so such a call keeps the provider's id.
  const ids = new Map<string, string>();
  const parts: PartWriter = {
    text: (text, { metadata }) => ({ type: "text", text, providerOptions: metadata }),
    call({ callId, name, input }, { id, metadata }) {
      const toolCallId = (metadata && id) || callId;
      ids.set(callId, toolCallId);
      return { type: "tool-call", toolCallId, toolName: name, input: objectInput(input), providerOptions: metadata };
    },
  };
  const turns = messages.map((message): Turn => {
    if (message.role === "user") return userTurn(message.content);
    if (message.role !== "tool") return { role: "assistant", content: assistantParts(message, parts) };
    const toolCallId = ids.get(message.callId) ?? message.callId;
    return {
      role: "tool",
      content: [{ type: "tool-result", toolCallId, toolName: message.name, output: toolOutput(message) }],
    };
  });
  return {
    ...settings,
    prompt: [...(instructions ? [{ role: "system", content: instructions }] : []), ...alternate(turns)],
    ...(tools.length > 0 && {
      tools: tools.map(({ name, description, parameters }) => ({
        type: "function",
        name,
        description,
        inputSchema: parameters,
      })),
      toolChoice: { type: "auto" },
    }),
    abortSignal,
  };
}

function toolOutput(message: ToolMessage): object {
  if (message.status !== "ok") return { type: "error-text", value: resultText(message) };
  return { type: typeof message.output === "string" ? "text" : "json", value: message.output };
}
