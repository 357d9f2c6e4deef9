import * as z from "zod";
import type { Channel } from "../kit.ts";

/** The `channels` option of a built-in text filter. An empty list would be a guard that guards nothing. */
export const Channels: z.ZodType<Channel[]> = z
  .array(z.enum(["input", "text", "reasoning", "toolInput", "toolOutput", "custom", "notice"]))
  .min(1, "name at least one channel");
