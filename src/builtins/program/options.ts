import * as z from "zod";
import type { Matcher } from "../../hooks/types.ts";
import { TimeoutMs } from "../../schema/timeout.ts";
import { canBlock, isToolEvent, ProgramEvent } from "./protocol.ts";

/** What `commandHook` and `httpHook` have in common. */
export interface ProgramOptions {
  name: string;
  on: ProgramEvent;
  /** Limits a tool event to these tools. */
  match?: Matcher;
  /** How long the program may take. The default is 30,000. */
  timeoutMs?: number;
  /** Does not wait for the program, and ignores its answer. For the two events that follow a tool. */
  background?: boolean;
}

const pattern = z.union([z.string(), z.instanceof(RegExp)]);

export const ProgramOptions = z
  .strictObject({
    name: z.string().min(1),
    on: ProgramEvent,
    match: z.union([pattern, z.array(pattern)]).optional(),
    timeoutMs: TimeoutMs.default(30_000),
    background: z.boolean().default(false),
  })
  .refine(({ on, background }) => !(background && canBlock(on)), {
    path: ["background"],
    error: "Only PostToolUse and PostToolUseFailure can run in the background, since the other events can block",
  })
  .refine(({ on, match }) => match === undefined || isToolEvent(on), {
    path: ["match"],
    error: "Names tools, so it has no meaning for UserPromptSubmit or Stop",
  });
