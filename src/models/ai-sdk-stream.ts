import { sdkDecoder, sdkError } from "../dialects/ai-sdk/decoder.ts";
import { callOptions, type SdkTarget } from "../dialects/ai-sdk/writer.ts";
import { NEEDS_REASONING } from "../dialects/chat/writer.ts";
import { publishable, unfinished } from "../dialects/errors.ts";
import type { TakesFile } from "../dialects/fit/turns.ts";
import { asFields } from "../dialects/wire.ts";
import { fitRequest } from "../dialects/writer.ts";
import { inSlices, nextTurn, StreamPace } from "../util/pace.ts";
import type { ModelEvent, ModelRequest } from "./model.ts";
import { waitToRetry } from "./retry.ts";

export interface SdkModel extends SdkTarget {
  takesFile: TakesFile;
  doStream(options: object): PromiseLike<{ stream: ReadableStream<unknown> }>;
}

/** One call to an AI SDK model, retries included. */
export async function* streamSdkCall(model: SdkModel, request: ModelRequest): AsyncGenerator<ModelEvent[], void> {
  const { signal, monitor } = request;
  const fit = await inSlices(fitRequest(request, model), signal);
  const pace = new StreamPace();
  for (let tries = 1; ; tries++) {
    const { needsReasoning } = model;
    const { options, history } = await inSlices(callOptions(fit, model), signal);
    let batch: ModelEvent[] = [];
    let reader: ReadableStreamDefaultReader<unknown> | undefined;
    let yielded = false;
    const decode = sdkDecoder(
      fit.restoring((event) => batch.push(event)),
      history.bind,
    );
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
      // A ping reaches us only as a raw chunk.
      reader = (
        await model.doStream({ ...options, includeRawChunks: true, abortSignal: call.signal })
      ).stream.getReader();
      while (!finished) {
        signal.throwIfAborted();
        const { done, value } = await reader.read();
        if (done) throw unfinished();
        finished = decode(asFields(value));
        if (batch.length === 0) {
          monitor?.alive();
          if (pace.isDueAfter(1)) await nextTurn();
          continue;
        }
        yielded = true;
        yield batch;
        batch = [];
      }
      return;
    } catch (error) {
      signal.throwIfAborted();
      stop();
      const failure = sdkError(error);
      if (!yielded && !needsReasoning && NEEDS_REASONING.test(failure.message)) {
        model.needsReasoning = true;
        continue;
      }
      if (yielded || !(await waitToRetry(failure, tries, request))) throw publishable(failure, []);
    } finally {
      signal.removeEventListener("abort", stop);
      // After a finish, the body is left to end by itself, which keeps its connection.
      if (!finished) stop();
    }
  }
}
