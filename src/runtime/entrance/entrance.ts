import type { Prompt } from "../../hooks/masker.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import type { ModelCallContext } from "../../hooks/types.ts";
import type { Model, ModelEvent, ModelMessage, ModelRequest } from "../../models/model.ts";
import { addUsage, NO_USAGE, type Usage } from "../../schema/usage.ts";
import { cutOutput } from "../../util/cut.ts";
import type { Limits } from "../config/limits.ts";
import type { Metrics } from "../process/metrics.ts";
import type { Halt } from "../run/halt.ts";
import type { Meter } from "../run/meter.ts";
import type { RunLog } from "../run/run-log.ts";
import { withTakenFiles } from "./files.ts";
import { type MaskMemory, maskPrompt, type Restore } from "./masking.ts";
import { ModelReader } from "./model-reader.ts";
import { estimateTokens, schemaTokens } from "./tokens.ts";
import { transformContext } from "./transform.ts";

export type Finish = Extract<ModelEvent, { type: "finish" }>;

export interface ModelCall extends Omit<ModelRequest, "messages" | "signal" | "maxFrameBytes" | "monitor"> {
  purpose: ModelCallContext["purpose"];
  model: Model;
  messages: ModelMessage[];
  /** Cuts or rearranges the messages. It comes after the hooks, which would not know a secret that was cut in two. */
  shape?(messages: readonly ModelMessage[]): readonly ModelMessage[];
  /** The call is about to be made, with this many messages and about this many tokens of them and its instructions. */
  onReady?(messages: number, estimatedTokens: number): unknown;
  /** Gets the reply in real values. The next batch is read only when it has finished. */
  onBatch(batch: readonly ModelEvent[], last: boolean): Promise<void> | undefined;
}

export interface EntranceOptions {
  hooks: RunHooks;
  halt: Halt;
  meter: Meter;
  limits: Limits;
  metrics: Metrics;
  log: Pick<RunLog, "write">;
  secret(): Promise<string>;
  maskMemory: MaskMemory;
}

/** Whether a hook sees what a model is sent. If so, nothing may be cut before it has. */
export function isGuarded(hooks: RunHooks): boolean {
  return hooks.has("transformContext") || hooks.has("mask");
}

/** The only way in to a model: `transformContext`, then `mask`, then the call, whose reply is restored and counted. */
export class Entrance {
  readonly #options: EntranceOptions;

  constructor(options: EntranceOptions) {
    this.#options = options;
  }

  async call(call: ModelCall): Promise<Finish> {
    const { purpose, model, shape, onReady, onBatch: _, ...request } = call;
    const { hooks, halt } = this.#options;
    halt.signal.throwIfAborted();
    const taken = withTakenFiles(request.messages, model);
    const { prompt, restore } = isGuarded(hooks)
      ? await this.#guard({ ...call, messages: taken })
      : { prompt: { instructions: request.instructions, messages: taken }, restore: undefined };
    const { instructions } = prompt;
    const messages = shape?.(prompt.messages) ?? prompt.messages;
    const estimatedTokens = estimateTokens(instructions, messages);
    await onReady?.(messages.length, estimatedTokens);
    halt.signal.throwIfAborted();
    return this.#read(call, { ...request, instructions, messages }, estimatedTokens, restore);
  }

  async #guard({ purpose, instructions, messages, output }: ModelCall): Promise<{ prompt: Prompt; restore: Restore }> {
    const { hooks, limits, secret, maskMemory: memory } = this.#options;
    const transformed = await transformContext(hooks.at("transformContext"), messages, purpose);
    const options = { secret, memory, typed: output !== undefined };
    const { prompt, restore } = await maskPrompt(hooks.at("mask"), { instructions, messages: transformed }, options);
    const cut = prompt.messages.map((message) =>
      message.role === "tool" ? { ...message, output: cutOutput(message.output, limits.toolResultBytes) } : message,
    );
    return { prompt: { ...prompt, messages: cut }, restore };
  }

  async #read(
    { purpose, model, onBatch }: ModelCall,
    request: Omit<ModelRequest, "signal" | "maxFrameBytes">,
    estimatedTokens: number,
    restore: Restore | undefined,
  ): Promise<Finish> {
    const { hooks, halt, limits, metrics, log } = this.#options;
    const began = performance.now();
    let answering = model.name;
    const using = ({ name, provider }: Pick<Model, "name" | "provider">) => {
      answering = name;
      if (purpose === "step") hooks.update({ model: name, provider });
    };
    const reader = new ModelReader(halt, limits, (watch) =>
      model.stream({
        ...request,
        signal: halt.signal,
        maxFrameBytes: limits.modelFrameBytes,
        monitor: { ...watch, using, warn: (message) => log.write("warn", message, { model: answering }) },
      }),
    );

    let finish: Finish | undefined;
    try {
      for (let first = true; !finish; first = false) {
        const batch = await reader.next();
        if (first) metrics.firstToken((performance.now() - began) / 1000);
        const last = batch.at(-1);
        if (last?.type === "finish") finish = { ...last, usage: addUsage(NO_USAGE, last.usage) };
        await onBatch(restore ? restore(batch) : batch, finish !== undefined);
      }
      return finish;
    } finally {
      reader.close();
      // A provider charges for a call that was cut short, but not for one that it refused or never got.
      const cutShort = reader.bytes > 0 || (halt.signal.aborted && !reader.isQueued);
      if (finish) this.#count(purpose, answering, finish.usage);
      else if (cutShort) {
        const inputTokens = estimatedTokens + schemaTokens(request);
        this.#count(purpose, answering, { inputTokens, outputTokens: Math.ceil(reader.bytes / 4), estimated: true });
      }
    }
  }

  #count(purpose: ModelCall["purpose"], model: string, usage: Usage): void {
    const { meter, metrics } = this.#options;
    if (purpose === "step") meter.addStep(model, usage);
    else meter.addSummary(model, usage);
    metrics.inputTokens += usage.inputTokens;
    metrics.outputTokens += usage.outputTokens;
  }
}
