import { isMadeBy, readWireCallId } from "../../schema/ids.ts";

// AG-UI takes something back only by a snapshot of all of a client's messages, so the server must know what those are.

export type AgUiEvent = { type: string } & Record<string, unknown>;

/** An event has those of these fields that its type calls for. */
type EventFields = Record<"messageId" | "role" | "delta" | "toolCallId" | "toolCallName" | "parentMessageId", string>;

interface Call {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

/** The fields that are read here. A message that the client sent keeps all of its others. */
export interface HeldMessage {
  id?: string;
  role: string;
  content?: unknown;
  toolCallId?: string;
  toolCalls?: { id: string }[] | null;
  metadata?: unknown;
}

/** A client's messages: those that it sent, and those that it has built from the events since. */
export class HeldMessages {
  #sent: readonly HeldMessage[];
  readonly #built = new Map<string, HeldMessage>();
  readonly #calls = new Map<string, Call>();

  constructor(sent: readonly HeldMessage[]) {
    this.#sent = sent;
  }

  add(event: AgUiEvent): void {
    const { messageId: id, role, delta, toolCallId, toolCallName, parentMessageId } = event as AgUiEvent & EventFields;
    switch (event.type) {
      case "TEXT_MESSAGE_START":
      case "REASONING_MESSAGE_START":
        this.#built.set(id, { id, role, content: "", metadata: event.metadata });
        break;
      case "TEXT_MESSAGE_CONTENT":
      case "REASONING_MESSAGE_CONTENT":
        (this.#built.get(id) as { content: string }).content += delta;
        break;
      case "TOOL_CALL_START": {
        const parent = this.#built.get(parentMessageId) ?? { id: parentMessageId, role: "assistant" };
        const call: Call = { id: toolCallId, type: "function", function: { name: toolCallName, arguments: "" } };
        parent.toolCalls ??= [];
        parent.toolCalls.push(call);
        this.#built.set(parentMessageId, parent);
        this.#calls.set(toolCallId, call);
        break;
      }
      case "TOOL_CALL_ARGS":
        (this.#calls.get(toolCallId) as Call).function.arguments += delta;
        break;
      case "TOOL_CALL_RESULT":
        this.#built.set(id, { id, role, toolCallId, content: event.content, metadata: event.metadata });
    }
  }

  /** The snapshot that takes back these messages and calls. */
  discard(ids: ReadonlySet<string>): AgUiEvent {
    const removed: HeldMessage[] = [];
    for (const [id, message] of this.#built) {
      const calls = message.toolCalls?.filter((call) => !ids.has(call.id));
      message.toolCalls = calls?.length ? calls : undefined;
      if (!ids.has(id) && (message.toolCalls || message.content !== undefined)) continue;
      this.#built.delete(id);
      removed.push(message);
    }
    return this.#snapshot(removed);
  }

  /** The snapshot that takes back every message of a run, including the results that the client gave to its calls. */
  rewind(runId: string): AgUiEvent {
    const isOfRun = ({ id = "", toolCallId = "" }: HeldMessage) =>
      isMadeBy(runId, id) || readWireCallId(toolCallId)?.runId === runId;
    const removed = this.#sent.filter(isOfRun);
    this.#sent = this.#sent.filter((message) => !isOfRun(message));
    return this.#snapshot(removed);
  }

  /**
   * A client keeps all of its reasoning messages if a snapshot has none. So if the last of them are removed, one stays
   * in the snapshot, with no text.
   */
  #snapshot(removed: readonly HeldMessage[]): AgUiEvent {
    const messages = [...this.#sent, ...this.#built.values()];
    const isReasoning = ({ role }: HeldMessage) => role === "reasoning";
    const blank = messages.some(isReasoning) ? undefined : removed.find(isReasoning);
    if (blank) messages.push({ id: blank.id, role: "reasoning", content: "" });
    return { type: "MESSAGES_SNAPSHOT", messages };
  }
}
