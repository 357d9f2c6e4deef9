// What the clients of the kill test ask for, and what its servers note down.

import { SECRETS } from "../test/support/secrets.ts";

/** `look` is idempotent, `send` is not, and `pay` also needs approval. */
export const TOOLS = ["look", "send", "pay"] as const;

/** For each step before the answer, the calls to make. */
export type Plan = { name: (typeof TOOLS)[number]; input: { key: string } }[][];

/** The question, the model and the tools all say this, and `redact` knows it. */
export const SECRET = SECRETS["github-token"];
/** They say this beside it, and no hook removes it. */
export const HARMLESS = "nothing-to-hide";

export const questionFor = (run: string, plan: Plan): string =>
  `plan ${JSON.stringify(plan)} for ${run} with ${SECRET} ${HARMLESS}`;

/** A model call or a tool, as it begins. Only a tool's has a `key` and a `callId`. */
export interface LedgerEntry {
  run: string;
  step: number;
  key?: string;
  callId?: string;
}
