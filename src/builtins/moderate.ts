import * as z from "zod";
import {
  type Block,
  type Channel,
  type Hook,
  HookError,
  parseOptions,
  type TextContext,
  type Verdict,
} from "../kit.ts";
import { channelsSchema, functionSchema, isHighSurrogate, timeoutSchema } from "./common.ts";

/** `true` releases the text, as returning nothing does. A string or `replace` replaces it. `false` or `block` ends the run. */
export type ModerateVerdict = boolean | string | { replace: string } | Block;

export interface ModerateOptions {
  /** Judges one unit. Units are checked one at a time, in order. */
  check(text: string, ctx: TextContext): Verdict<ModerateVerdict>;
  /** The default is `sentence`. */
  unit?: "sentence" | "block";
  /** A unit is cut at this many characters. The default is 1,024 for a sentence and 65,536 for a block. */
  maxHold?: number;
  /** The default is what the model says: `text` and `reasoning`. */
  channels?: readonly Channel[];
  /** The default is `moderate`. */
  name?: string;
  /** How long the checks for one delta, or for 4,096 characters of a longer text, may take together. The default is 30,000. */
  timeoutMs?: number;
}

const MAX_HOLD = { sentence: 1024, block: 65_536 };

const Options = z.lazy(() =>
  z.strictObject({
    check: functionSchema<ModerateOptions["check"]>(),
    unit: z.enum(["sentence", "block"]).default("sentence"),
    maxHold: z.int().positive().optional(),
    channels: channelsSchema().default(["text", "reasoning"]),
    name: z.string().min(1).default("moderate"),
    timeoutMs: timeoutSchema().int().optional(),
  }),
);

/** A hook that holds text by sentence or by block until `check` has released it, replaced it or ended the run. */
export function moderate(options: ModerateOptions): Hook {
  const { check, unit, maxHold, channels, ...hook } = parseOptions(Options, options, "moderate()");

  async function judge(units: string[], ctx: TextContext): Promise<string> {
    // A run that stops wants no more checks of its answer, but the notice that says why it stopped is still checked.
    const wasAborted = ctx.signal.aborted;
    let released = "";
    for (const text of units) {
      if (!wasAborted) ctx.signal.throwIfAborted();
      released += text.trim() === "" ? text : apply(await check(text, ctx), text);
    }
    return released;
  }

  return {
    ...hook,
    onText(ctx) {
      if (!channels.includes(ctx.channel)) return undefined;
      const splitter = createSplitter(unit, maxHold ?? MAX_HOLD[unit]);
      return {
        sliceable: true,
        push(text) {
          const units = splitter.push(text);
          return units.length > 0 ? judge(units, ctx) : "";
        },
        flush() {
          const rest = splitter.flush();
          return rest && judge([rest], ctx);
        },
      };
    },
  };
}

function apply(verdict: unknown, text: string): string {
  if (verdict === undefined || verdict === true) return text;
  if (typeof verdict === "string") return verdict;
  if (verdict === false) throw new HookError("blocked by moderation");
  const { block, replace } = (verdict ?? {}) as { block?: unknown; replace?: unknown };
  if (typeof block === "string" && block !== "") throw new HookError(block);
  if (typeof replace === "string" && block === undefined) return replace;
  throw new TypeError("moderate(): check must return nothing, a boolean, a string, { replace } or { block: reason }");
}

/** Stops that end a sentence by themselves: a line feed, and those of CJK, Indic, Arabic, Ethiopic and other scripts. */
const FULL_STOP = /[\n。！？｡।॥؟۔።։။។]/;
/** What ends a sentence only if a space follows: a Latin stop, or Thai or Lao, which have no stop but the space. */
const HALF_STOP = /[.!?…\u0e00-\u0eff]/;
const CLOSER = /["'”’»)\]*_]/;
const SPACE = /\s/;

interface Splitter {
  /** The units that `text` completes. */
  push(text: string): string[];
  /** What is left. */
  flush(): string;
}

/** Cuts a text into units. It decides at each character from earlier ones alone, so the deltas make no difference. */
function createSplitter(unit: "sentence" | "block", maxHold: number): Splitter {
  let held = "";
  let blank = true;
  let afterStop = false;

  function endsSentence(character: string): boolean {
    const space = SPACE.test(character);
    const ends = !blank && (FULL_STOP.test(character) || (space && afterStop));
    afterStop = HALF_STOP.test(character) || (afterStop && CLOSER.test(character));
    blank &&= space;
    return ends;
  }

  return {
    push(text) {
      const units: string[] = [];
      let from = 0;
      for (let i = 0; i < text.length; i++) {
        const length = held.length + i + 1 - from;
        const full = length > maxHold || (length === maxHold && !isHighSurrogate(text.charCodeAt(i)));
        if ((unit === "sentence" && endsSentence(text.charAt(i))) || full) {
          units.push(held + text.slice(from, i + 1));
          held = "";
          blank = true;
          from = i + 1;
        }
      }
      held += text.slice(from);
      return units;
    },
    flush() {
      const rest = held;
      held = "";
      return rest;
    },
  };
}
