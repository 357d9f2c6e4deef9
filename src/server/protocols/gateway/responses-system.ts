import { wrongField } from "../../../schema/errors.ts";
import type { Entry } from "../history.ts";
import { runOfResponse } from "./responses-ids.ts";
import { type Access, ownRun } from "./responses-references.ts";

// `instructions` hold for one request. A system or developer message is part of the conversation, so it holds for every
// response that follows. No thread has items for those, so each run keeps them.

const path = "previous_response_id";

/** What a request sent, with the system messages from before it, and the text for its own run to keep. */
export async function withSystemMessages(
  access: Access,
  previous: string | null | undefined,
  sent: readonly Entry[],
): Promise<{ history: readonly Entry[]; keep: string | undefined }> {
  const run = previous ? await ownRun(access, runOfResponse(previous)) : undefined;
  const kept = run && (await access.runtime.keptText(access.auth, run.id));
  const earlier: string[] = kept ? JSON.parse(kept) : [];

  const instructions = sent.filter((entry) => entry.path === "instructions");
  const input = sent.slice(instructions.length);
  const own = input.flatMap((entry) => (entry.role === "system" ? entry.text : []));
  // Some clients send theirs with every request.
  const repeated = new Set(own);
  const inherited = earlier.filter((text) => !repeated.has(text));
  const texts = [...inherited, ...own];
  const keep = texts.length > 0 ? JSON.stringify(texts) : undefined;
  if (inherited.length > 0 && texts.join("").length > access.runtime.limits.bodyBytes) {
    throw wrongField(path, "The conversation's system messages have grown past limits.bodyBytes; use instructions");
  }
  const entries = inherited.map((text): Entry => ({ path, role: "system", text }));
  return { history: [...instructions, ...entries, ...input], keep };
}
