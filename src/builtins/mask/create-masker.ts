import { matchesTool } from "../../hooks/chain.ts";
import { isTextFile } from "../../hooks/map-text.ts";
import type { Block, HookContext, NextModelCall } from "../../hooks/types.ts";
import type { ModelEvent, ModelRequest } from "../../models/model.ts";
import { createSigner } from "./keys.ts";
import type { Originals } from "./originals.ts";
import type { Restorer } from "./restorer.ts";
import { createRestorer } from "./restorer.ts";
import { RunMask } from "./run-mask.ts";
import type { MaskSettings } from "./settings.ts";

const UNMASKABLE = 'an image or a PDF cannot be masked; mask({ files: "pass" }) sends it to the model as it is';

export type Masker = (
  request: ModelRequest,
  next: NextModelCall,
  ctx: HookContext,
) => AsyncGenerator<ModelEvent[], Block | void>;

export function createMasker(settings: MaskSettings): Masker {
  /** By `ctx.state`, which is one object for the whole of a run, so what a run has found is freed with it. */
  const runs = new WeakMap<object, RunMask>();

  return async function* (request, next, ctx) {
    if (settings.files === "block" && request.messages.some(({ files }) => files && !files.every(isTextFile))) {
      return { block: UNMASKABLE };
    }
    const { tenant, user = null } = ctx.auth;
    // The memory's key has no user in it, because an admin may carry on another's thread.
    const run =
      runs.get(ctx.state) ??
      new RunMask(
        settings,
        createSigner(await ctx.deriveKey("mask", "memory", tenant)),
        createSigner(await ctx.deriveKey("mask", "placeholder", tenant, user)),
      );
    runs.set(ctx.state, run);
    const { masked, originals } = await run.mask(request, ctx);
    if (originals.isEmpty) return yield* next(masked);
    const restore = restoring(originals, settings, request.output !== undefined);
    for await (const batch of next(masked)) yield restore(batch);
  };
}

function restoring(originals: Originals, { restoreFor }: MaskSettings, typed: boolean) {
  const prose = {
    text: createRestorer(originals, typed ? "json" : "text"),
    reasoning: createRestorer(originals, "text"),
  };
  const calls: (Restorer | undefined)[] = [];
  let last: keyof typeof prose | undefined;

  return (batch: readonly ModelEvent[]): ModelEvent[] => {
    const events: ModelEvent[] = [];
    const say = (type: keyof typeof prose, text: string) => text !== "" && events.push({ type, text });
    for (const event of batch) {
      if (event.type === "text" || event.type === "reasoning") {
        // Text is not flushed for reasoning, which may fall in the middle of a placeholder.
        if (event.type === "text" && last === "reasoning") say(last, prose.reasoning.flush());
        last = event.type;
        say(last, prose[last].push(event.text));
      } else if (event.type === "arguments") {
        events.push({ ...event, text: calls[event.index]?.push(event.text) ?? event.text });
      } else {
        for (const type of ["reasoning", "text"] as const) say(type, prose[type].flush());
        if (event.type === "call")
          calls.push(matchesTool(restoreFor, event.name) ? createRestorer(originals, "json") : undefined);
        else
          for (const [index, call] of calls.entries())
            events.push({ type: "arguments", index, text: call?.flush() ?? "" });
        events.push(event);
      }
    }
    return events;
  };
}
