import type { MessageFile } from "../../schema/files.ts";
import { asFields, type Fields } from "../decoder.ts";
import { dataUrl, isPdf, pdfName } from "../fit/files.ts";
import { fingerprint, wellFormedJson } from "../fit/json.ts";
import type { TextMessage } from "../fit/parts.ts";
import type { Turn } from "../fit/turns.ts";
import type { ChatState, ReasoningField } from "./decoder.ts";

/** How DeepSeek and Kimi refuse a call that comes back without its reasoning. */
export const NEEDS_REASONING: RegExp =
  /reasoning_content.{0,60}(passed back|missing|required)|(missing|requires?).{0,20}reasoning_content/i;

export interface Dialect {
  /** Whether reasoning must or must not go back; or else the field in which the server has been sending it. */
  reasoning: "required" | "refused" | ReasoningField | undefined;
  shortCallIds: boolean;
}

export function chatMessages(turns: Turn[], dialect: Dialect): object[] {
  const id = (callId: string): string => (dialect.shortCallIds ? fingerprint(callId).slice(0, 9) : callId);
  return turns.map((turn) => {
    if (turn.role === "tool") return { role: "tool", tool_call_id: id(turn.callId), content: turn.output };
    const { role, content, files, toolCalls } = turn;
    if (role === "user") {
      if (!files?.length) return { role, content };
      return { role, content: [...(content.trim() ? [{ type: "text", text: content }] : []), ...files.map(filePart)] };
    }
    if (!toolCalls?.length)
      return dialect.reasoning === "required" ? { role, content, reasoning_content: "" } : { role, content };

    const state: ChatState = asFields(turn.state);
    const calls = toolCalls.map(({ callId, name, input }, i) => ({
      id: id(callId),
      type: "function",
      function: { name, arguments: wellFormedJson(input) },
      extra_content: state.callExtras?.[i] ?? undefined,
    }));
    return { ...keptFields(turn, state, dialect), role, content: content || null, tool_calls: calls };
  });
}

function filePart(file: MessageFile): object {
  return isPdf(file)
    ? { type: "file", file: { filename: pdfName(file), file_data: dataUrl(file) } }
    : { type: "image_url", image_url: { url: dataUrl(file) } };
}

/** What goes back beside a turn's calls. This run's reasoning is in its state, and an earlier run's on the message. */
function keptFields(turn: TextMessage, { fields = {} }: ChatState, { reasoning: rule }: Dialect): Fields {
  const { reasoning, reasoning_content, ...others } = fields;
  if (rule === "refused") return others;
  if (rule === "required")
    return { ...others, reasoning_content: reasoning_content ?? reasoning ?? turn.reasoning ?? "" };
  return turn.state || !rule || !turn.reasoning ? fields : { [rule]: turn.reasoning };
}
