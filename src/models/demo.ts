import * as z from "zod";
import { lazy } from "../util/async.ts";
import { parseOptions } from "../util/mistakes.ts";
import type { Model, Price } from "./model.ts";
import { PriceShape } from "./prices.ts";

export interface DemoModelOptions {
  /** The pause before each delta. The default is 40, less for a long answer, so that it takes 2 s at most. */
  delayMs?: number | undefined;
  /** In US dollars for a million tokens. By default it has none. */
  price?: Price | undefined;
}

const Options = z.lazy(() =>
  z.strictObject({ delayMs: z.number().min(0).max(60_000).optional(), price: PriceShape.optional() }),
);

const replying = lazy(() => import("./demo-reply.ts"));

/**
 * A stand-in that needs no key, and always gives the same answer to the same conversation. It repeats the user's
 * message. First it calls a tool: one that the message names, as in `order {"id":"7"}` or `order id: 7`, or else one
 * with no arguments. Asked for typed output, it gives a small value that fits the schema, with any fields so labelled.
 */
export function demoModel(options: DemoModelOptions = {}): Model {
  const { delayMs, price } = parseOptions(Options, options, "demoModel()");
  return {
    name: "demo",
    ...(price && { price }),
    async *stream(request) {
      yield* (await replying()).demoReply(request, delayMs);
    },
  };
}
