import type { Json } from "../schema/json.ts";
import type { Message } from "../schema/messages.ts";
import type { Block, HookContext } from "./types.ts";

// What the entrance needs of `mask()`. It is no hook point that users can write, so it is not exported.

/** On a hook, its `Masker`. */
export const MASK: unique symbol = Symbol.for("hookline.mask");

/** Runs before every model call, after `transformContext`. It must not change what it is given. */
export type Masker = (prompt: Prompt, ctx: MaskContext) => Promise<Masked | Block>;

/** All the text of one model call. */
export interface Prompt {
  instructions: string;
  messages: readonly Message[];
}

export interface MaskContext extends HookContext {
  /** The store's secret, from which the placeholders' key is derived. */
  secret(): Promise<string>;
  /** The `memory` of the last call: in this run, in the thread's last run, or in a sub-agent's parent. */
  readonly memory: Json | undefined;
}

export interface Masked {
  /** Has the same messages in the same order, each with any fields that the masker does not know. */
  prompt: Prompt;
  /**
   * Stored with the run, unsealed, so it must not hold a value or reveal one without the secret.
   * It is an array of strings that each stand alone, so two memories are merged by joining them.
   */
  memory?: Json;
  /**
   * Puts the values back into one stream of the reply: prose, or JSON text, where they must be escaped.
   * `tool` is given for a call's arguments. Gives nothing if there is nothing to restore there.
   */
  restorer(form: "text" | "json", tool?: string): Restorer | undefined;
}

/** Holds back only what could still become a placeholder. */
export interface Restorer {
  push(text: string): string;
  flush(): string;
}
