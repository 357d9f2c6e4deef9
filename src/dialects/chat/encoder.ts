import type { ToolRequest } from "../../schema/events.ts";
import { NO_USAGE, type Usage } from "../../schema/usage.ts";
import {
  DONE,
  dataFrames,
  type ResponseEncoder,
  type ResponseHead,
  secondsOf,
  type TextBlock,
  type WholeBlock,
} from "../encoder.ts";
import { openAiError } from "../errors.ts";
import { writeUsage } from "../openai/wire.ts";
import type { ChatRequest } from "./parser.ts";
import { toCallBlock } from "./wire.ts";

// Encodes a run as a chat completion, whole or streamed.

export function chatEncoder({ id, run }: ResponseHead, request: ChatRequest): ResponseEncoder {
  const model = request.model ?? run.agent;
  const envelope = (object: string) => ({ id: `chatcmpl-${id}`, object, created: secondsOf(run.createdAt), model });
  return {
    errorForm: openAiError,
    whole(blocks, { reason, calls, refusal = null, usage = NO_USAGE }) {
      const { content, reasoning } = join(blocks);
      const message = {
        role: "assistant",
        content: content === "" && calls.length > 0 ? null : content,
        refusal,
        ...(reasoning !== "" && { reasoning_content: reasoning }),
        ...(calls.length > 0 && { tool_calls: calls.map(callOf) }),
      };
      const choices = [{ index: 0, message, logprobs: null, finish_reason: reason }];
      return { ...envelope("chat.completion"), choices, usage: usageOf(usage) };
    },
    streamed: () => streamEncoder(envelope("chat.completion.chunk"), request.stream_options?.include_usage === true),
  };
}

const callOf = (call: ToolRequest) => toCallBlock({ type: "call", author: "model", call });

const usageOf = (usage: Usage) => writeUsage(usage, "prompt", "completion");

/**
 * This format has one text for a whole response, so a blank line parts its blocks. Text that only reasoning has
 * interrupted goes on in the same paragraph.
 */
class Paragraphs {
  #hasText = false;
  #stepHasText = false;
  #previous: TextBlock["kind"] | undefined;

  /** What stands in the text before the next block. */
  before(kind: TextBlock["kind"]): string {
    const isApart = kind === "text" && this.#hasText && !(this.#stepHasText && this.#previous === "reasoning");
    this.#previous = kind;
    if (kind === "text") this.#hasText = this.#stepHasText = true;
    return isApart ? "\n\n" : "";
  }

  endStep(): void {
    this.#stepHasText = false;
  }
}

/** The text as a stream would have it. A blank line also parts the reasoning of one step from that of the next. */
function join(blocks: readonly WholeBlock[]): { content: string; reasoning: string } {
  const paragraphs = new Paragraphs();
  const thoughts = new Map<number, string>();
  let content = "";
  for (const [i, { kind, text, step }] of blocks.entries()) {
    if (step !== blocks[i - 1]?.step) paragraphs.endStep();
    content += paragraphs.before(kind);
    if (kind === "text") content += text;
    else thoughts.set(step, (thoughts.get(step) ?? "") + text);
  }
  return { content, reasoning: [...thoughts.values()].join("\n\n") };
}

function streamEncoder(head: object, includeUsage: boolean): ReturnType<ResponseEncoder["streamed"]> {
  const prefix = `data: ${JSON.stringify({ ...head, ...(includeUsage && { usage: null }) }).slice(0, -1)},"choices":[{"index":0,"delta":`;
  const chunk = (delta: object, finish: string | null = null) =>
    `${prefix}${JSON.stringify(delta)},"finish_reason":${JSON.stringify(finish)}}]}\n\n`;
  // A delta is the hot path, so all of its chunk but the text is written once.
  const openings = { text: `${prefix}{"content":`, reasoning: `${prefix}{"reasoning_content":` };
  const paragraphs = new Paragraphs();

  return {
    begin: () => chunk({ role: "assistant", content: "" }),
    stepEnd() {
      paragraphs.endStep();
      return "";
    },
    blockStart({ kind }) {
      const content = paragraphs.before(kind);
      return content && chunk({ content });
    },
    blockDelta: ({ kind }, text) => `${openings[kind]}${JSON.stringify(text)}},"finish_reason":null}]}\n\n`,
    close({ reason, calls, refusal, usage }) {
      const called = calls.map((call, index) => chunk({ tool_calls: [{ index, ...callOf(call) }] })).join("");
      const counted = includeUsage && usage ? dataFrames({ ...head, choices: [], usage: usageOf(usage) }) : "";
      return called + chunk({ refusal }, reason) + counted + DONE;
    },
    fail: (error) => dataFrames(openAiError(error)),
  };
}
