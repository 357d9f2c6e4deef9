import * as z from "zod";
import { ConfigError } from "../schema/errors.ts";
import { fileKind } from "../schema/files.ts";
import { parseOptions } from "../util/mistakes.ts";
import type { SdkModel } from "./ai-sdk-stream.ts";
import type { Model, Price } from "./model.ts";
import { PriceShape } from "./prices.ts";
import { providerOfPackage, takesCommonFile } from "./providers.ts";

/** A language model from an AI SDK provider package, of specification v2 (AI SDK 5) or later. */
export interface AiSdkModel {
  readonly specificationVersion: string;
  readonly modelId: string;
  readonly provider?: string;
  /** `never`, because the type of the options differs with each version. */
  doStream(options: never): PromiseLike<{ stream: ReadableStream<unknown> }>;
}

interface AiSdkOptions {
  /** In US dollars for a million tokens. The default is the price list's. */
  price?: Price | undefined;
}

const Options = z.lazy(() => z.strictObject({ price: PriceShape.optional() }));

/** Runs any AI SDK language model, such as `google("gemini-flash-latest")`. */
export function fromAiSdk(model: AiSdkModel, options: AiSdkOptions): Model;
export function fromAiSdk(model: AiSdkModel): Model;
export function fromAiSdk(model: AiSdkModel, options: AiSdkOptions = {}): Model {
  if (typeof model?.doStream !== "function") {
    throw new ConfigError(
      'fromAiSdk(): expected a language model, such as openai("gpt-6-sol"), not a provider or a name',
    );
  }
  if (model.specificationVersion === "v1") {
    throw new ConfigError("fromAiSdk(): this model is of specification v1; upgrade its provider package");
  }
  // As the callback of `map`, it is also given an index.
  const { price } = parseOptions(Options, typeof options === "number" ? {} : options, "fromAiSdk()");
  const { provider = "", modelId, specificationVersion } = model;
  const target: SdkModel = {
    provider,
    modelId,
    specificationVersion,
    needsReasoning: provider.startsWith("deepseek"),
    takesFile: /anthropic|^(openai|azure)\b/.test(provider) ? takesCommonFile : (type) => fileKind(type) !== undefined,
    doStream: (options) => model.doStream(options as never),
  };
  return {
    name: modelId,
    ...(provider && { provider: providerOfPackage(provider) }),
    ...(price && { price }),
    takesFile: target.takesFile,
    async *stream(request) {
      const { streamSdkCall } = await import("./ai-sdk-stream.ts");
      yield* streamSdkCall(target, request);
    },
  };
}
