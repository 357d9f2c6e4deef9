import { matchesTool } from "../../hooks/chain.ts";
import type { Masker } from "../../hooks/masker.ts";
import { isText } from "./map-prompt.ts";
import { createRestorer } from "./restorer.ts";
import { RunMask } from "./run-mask.ts";
import type { MaskSettings } from "./settings.ts";

const UNMASKABLE = 'an image or a PDF cannot be masked; mask({ files: "pass" }) sends it to the model as it is';

export function createMasker(settings: MaskSettings): Masker {
  /** By `ctx.state`, which is one object for the whole of a run, so what a run has found is freed with it. */
  const runs = new WeakMap<object, RunMask>();

  return async (prompt, ctx) => {
    if (settings.files === "block" && prompt.messages.some(({ files }) => files && !files.every(isText))) {
      return { block: UNMASKABLE };
    }
    const run = runs.get(ctx.state) ?? new RunMask(settings, await ctx.secret(), ctx.auth);
    runs.set(ctx.state, run);
    const { originals, ...masked } = await run.mask(prompt, ctx);
    return {
      ...masked,
      restorer(form, tool) {
        const trusted = tool === undefined || matchesTool(settings.restoreFor, tool);
        return trusted && !originals.isEmpty ? createRestorer(originals, form) : undefined;
      },
    };
  };
}
