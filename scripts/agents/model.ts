// The model that the mock provider plays. It knows the file only as a client's tool has shown it.

import type { Json, Protocol, ProviderScript } from "../../test/support/provider.ts";
import * as mock from "../../test/support/provider.ts";
import type { Call, Client } from "./clients.ts";

interface Step {
  thought: string;
  text: string;
  call?: Call;
}

const WRITERS: Record<Protocol, (step: Step) => Json> = {
  messages: ({ thought, text, call }) =>
    mock.message([
      mock.thinking(thought),
      { type: "text", text },
      ...(call ? [mock.toolUse(call[0], call[1] as object)] : []),
    ]),
  responses: ({ thought, text, call }) =>
    mock.response([
      mock.reasoning(thought),
      mock.outputMessage(text, { phase: call ? "commentary" : "final_answer" }),
      ...(call ? [callItem(call)] : []),
    ]),
  chat: ({ thought, text, call }) =>
    mock.completion({
      reasoning_content: thought,
      content: text,
      ...(call && { tool_calls: [mock.toolCall(call[0], call[1] as object)] }),
    }),
};

function callItem([name, input]: Call): Json {
  return typeof input === "string" ? mock.customToolCall(name, input) : mock.functionCall(name, input);
}

export const historyOf = (body: Json): Json[] => body.messages ?? body.input;

/** A client also asks for such things as a title, and then offers no tools. */
export function isConversation({ body }: { body: Json }): boolean {
  return body.tools?.length > 0 || historyOf(body).some((item) => item.type === "additional_tools");
}

/** The text of each tool's result in a history. */
function resultsOf(history: Json[]): string[] {
  return history
    .flatMap((item) => (Array.isArray(item.content) ? [item, ...item.content] : [item]))
    .filter(({ role, type }) => role === "tool" || type === "tool_result" || type?.endsWith("_call_output"))
    .map((result) => result.output ?? result.content)
    .map((content) => (Array.isArray(content) ? content.map((part) => part.text).join("\n") : content));
}

/** The first turn reads the file and writes all of it back. The second edits one line. */
function nextStep(client: Client, path: string, body: Json, index: number): Step {
  if (index === 0) return { thought: "I have not seen the file.", text: "I will read it.", call: client.read(path) };

  const [shown = ""] = resultsOf(historyOf(body));
  const file = /^# Deployment$.*^# End$/ms.exec(client.gutter ? shown.replace(client.gutter, "") : shown)?.[0];
  const [line, owner] = /^owner = (.+)$/m.exec(file ?? "") ?? [];
  if (!file || !line) throw new Error(`The model was not shown the file, but: ${shown}`);

  const steps: Step[] = [
    {
      thought: `The file belongs to ${owner}, and only one number changes.`,
      text: "I will write it back.",
      call: client.write(path, `${file.replace("retries = 3", "retries = 5")}\n`),
    },
    { thought: `It is written, and ${owner} may want to know.`, text: `Retries are 5 now. Tell ${owner}.` },
    {
      thought: `The note goes after ${owner}.`,
      text: "I will edit that line.",
      call: client.edit(path, line, `${line} (on call)`),
    },
    { thought: "Both changes are made.", text: `${owner} is on call. The file was:\n\n${file}` },
  ];
  const step = steps[index - 1];
  if (!step) throw new Error("The client asked again after the last answer.");
  return step;
}

/** `replies` collects what the model gave in the conversation. */
export function playModel(client: Client, path: string, replies: Json[]): ProviderScript {
  return (request) => {
    const write = WRITERS[request.protocol];
    if (!isConversation(request)) return write({ thought: "It wants a title.", text: "Settings" });
    replies.push(write(nextStep(client, path, request.body, replies.length)));
    return replies.at(-1);
  };
}
