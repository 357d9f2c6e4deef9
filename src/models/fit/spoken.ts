import { wellFormedJson } from "./json.ts";
import type { TextMessage } from "./parts.ts";
import { fitTurns, type Turn } from "./turns.ts";

/** How a chat template that knows only a user and an assistant, such as Gemma's, refuses a tool's result. */
export const NO_TOOL_ROLE: RegExp = /roles must alternate/i;

/** Calls and results as words in the assistant's and the user's turns. */
export function withoutToolRole(turns: readonly Turn[]): Turn[] {
  const spoken = turns.map((turn): TextMessage => {
    const { files = [] } = turn;
    if (turn.role === "tool")
      return { role: "user", content: `<tool_result name="${turn.name}">\n${turn.output}\n</tool_result>`, files };
    const calls = turn.toolCalls?.map(({ name, input }) => `(called ${name} with ${wellFormedJson(input)})`) ?? [];
    return { role: turn.role, content: [turn.content, ...calls].filter(Boolean).join("\n"), files };
  });
  return fitTurns(spoken, { takesFile: () => true }, new Set());
}
