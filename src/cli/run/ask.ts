import { createInterface, type Interface } from "node:readline";
import { isatty } from "node:tty";
import type { Approval, ToolRequest } from "../../schema/events.ts";
import { parseJson } from "../../schema/json.ts";
import type { ClientResult, Decision } from "../../schema/requests.ts";
import type { Display } from "./display.ts";

export interface Asker {
  decision(approval: Approval): Promise<Decision>;
  result(request: ToolRequest): Promise<ClientResult>;
  close(): void;
}

/** Reads one line of stdin for each question. Stdin is left alone until the first. */
export function createAsker(display: Display, signal: AbortSignal): Asker {
  let reader: Interface | undefined;
  let lines: AsyncIterator<string, undefined> | undefined;

  async function readLine(): Promise<string | undefined> {
    reader ??= createInterface({ input: process.stdin, terminal: false, crlfDelay: Infinity, signal });
    lines ??= reader[Symbol.asyncIterator]();
    const { value } = await lines.next();
    signal.throwIfAborted();
    return value;
  }

  return {
    async decision(approval) {
      display.askDecision(approval);
      const line = await readLine();
      const decision = readDecision(line);
      display.answer(decision.decision === "approve" ? "yes" : "no", line !== undefined && isatty(0));
      return decision;
    },
    async result(request) {
      display.askResult(request);
      const line = await readLine();
      display.answer(line ?? "none", line !== undefined && isatty(0));
      const { callId } = request;
      if (line === undefined) return { callId, error: "Nobody was there to run it." };
      const json = parseJson(line.trim());
      return { callId, output: json === undefined ? line : json };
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
