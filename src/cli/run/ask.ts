import { createInterface, type Interface } from "node:readline";
import { isatty } from "node:tty";
import type { Approval } from "../../schema/events.ts";
import type { Decision } from "../../schema/requests.ts";
import type { Display } from "./display.ts";

export interface Asker {
  ask(approval: Approval): Promise<Decision>;
  close(): void;
}

/** Reads one line of stdin for each approval. Stdin is left alone until the first. */
export function createAsker(display: Display, signal: AbortSignal): Asker {
  let reader: Interface | undefined;
  let lines: AsyncIterator<string, undefined> | undefined;
  return {
    async ask(approval) {
      display.question(approval);
      reader ??= createInterface({ input: process.stdin, terminal: false, crlfDelay: Infinity, signal });
      lines ??= reader[Symbol.asyncIterator]();
      const { value: line } = await lines.next();
      signal.throwIfAborted();
      const decision = readDecision(line);
      display.answer(decision, line !== undefined && isatty(0));
      return decision;
    },
    close: () => reader?.close(),
  };
}

/** Only a plain yes approves. */
function readDecision(line: string | undefined): Decision {
  if (line === undefined) return { decision: "deny", reason: "Nobody was there to approve it." };
  const answer = line.trim();
  if (/^y(es)?$/i.test(answer)) return { decision: "approve" };
  return { decision: "deny", reason: /^(no?)?$/i.test(answer) ? undefined : answer };
}
