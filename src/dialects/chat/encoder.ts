import type { ToolRequest } from "../../schema/events.ts";
import { NO_USAGE, type Usage } from "../../schema/usage.ts";
import { mapInSteps } from "../../util/pace.ts";
import {
  DONE,
  dataFrames,
  endsAsStated,
  type ResponseEncoder,
  type ResponseFinish,
  type ResponseHead,
  type ResponseStream,
  secondsOf,
  type TextBlock,
  type WholeBlock,
} from "../encoder.ts";
import { openAiError } from "../error-forms.ts";
import { nameOf, requestedPart, writeUsage } from "../openai/wire.ts";
import { asFields, type Fields } from "../wire.ts";
import type { ChatRequest } from "./parser.ts";
import { CHAT, readFinishReason, toCallBlock } from "./wire.ts";

// Encodes a run as a chat completion, whole or streamed.

export function chatEncoder({ id, run }: ResponseHead, request: ChatRequest): ResponseEncoder {
  const model = request.model ?? run.agent;
  const envelope = (object: string) => ({ id: `chatcmpl-${id}`, object, created: secondsOf(run.createdAt), model });
  return {
    errorForm: openAiError,
    *whole(pieces, finish) {
      const {
        content = "",
        refusal = finish.refusal ?? null,
        ...reasoning
      } = join(pieces.filter((piece) => "text" in piece).filter(({ text }) => text !== ""));
      const calls = yield* mapInSteps(
        pieces.filter((piece) => piece.kind === "call"),
        ({ call }) => callOf(call),
      );
      const { reply, choice, messageFields } = endOf(finish, refusal !== null);
      const message = {
        role: "assistant",
        content: content === "" && (calls.length > 0 || (refusal && finish.native?.isEndedByModel)) ? null : content,
        refusal,
        ...reasoning,
        ...(calls.length > 0 && { tool_calls: calls }),
        ...messageFields,
      };
      const choices = [{ index: 0, message, logprobs: null, ...choice }];
      return { ...envelope("chat.completion"), choices, usage: usageOf(finish.usage ?? NO_USAGE), ...reply };
    },
    streamed: () =>
      streamEncoder(envelope("chat.completion.chunk"), request.stream_options?.include_usage === true, callOf),
  };

  function callOf(call: ToolRequest): Fields {
    const isCustom = request.tools?.map(asFields).some((tool) => tool.type === "custom" && nameOf(tool) === call.name);
    return { ...toCallBlock(requestedPart(CHAT, call, { type: isCustom ? "custom" : "function" })), id: call.callId };
  }
}

/** What the end of a response says: of the whole, of its choice, and of its message. */
function endOf(finish: ResponseFinish, hasRefusal: boolean): { reply: Fields; choice: Fields; messageFields: Fields } {
  const { choice: stated, ...reply } = finish.native?.end ?? {};
  const { message, ...choice } = asFields(stated);
  // As in the decoder, a refusal counts as `content_filter` whatever the reason that comes with it.
  const isKept = endsAsStated(finish, hasRefusal ? "content_filter" : readFinishReason(choice.finish_reason));
  const finish_reason = (isKept && choice.finish_reason) || finish.reason;
  return { reply, choice: { ...choice, finish_reason }, messageFields: asFields(message) };
}

/** The field of the message that a block's text goes in. */
function keyOf({ kind, fields }: TextBlock): string {
  if (kind === "text") return fields?.type === "refusal" ? "refusal" : "content";
  return fields?.type === "reasoning" ? "reasoning" : "reasoning_content";
}

const usageOf = (usage: Usage) => writeUsage(usage, "prompt", "completion");

/**
 * This format has one text for a whole response, so a blank line parts its blocks. Text that only reasoning has
 * interrupted goes on in the same paragraph, as does text that its provider gave as one.
 */
class Paragraphs {
  #hasText = false;
  #stepHasText = false;
  #previous: TextBlock["kind"] | undefined;

  /** What stands in the text before the next block. */
  before({ kind, fields }: TextBlock): string {
    const goesOn = this.#stepHasText && (this.#previous === "reasoning" || fields !== undefined);
    const isApart = kind === "text" && this.#hasText && !goesOn;
    this.#previous = kind;
    if (kind === "text") this.#hasText = this.#stepHasText = true;
    return isApart ? "\n\n" : "";
  }

  endStep(): void {
    this.#stepHasText = false;
  }
}

/** The message's texts as a stream would have them. A blank line also parts the reasoning of one step from that of the next. */
function join(blocks: readonly WholeBlock[]): Record<string, string> {
  const paragraphs = new Paragraphs();
  const texts: Record<string, string> = {};
  let lastThought: number | undefined;
  for (const [i, block] of blocks.entries()) {
    const { kind, text, step } = block;
    if (step !== blocks[i - 1]?.step) paragraphs.endStep();
    const gap = paragraphs.before(block) || (kind === "reasoning" && (lastThought ?? step) !== step ? "\n\n" : "");
    if (kind === "reasoning") lastThought = step;
    texts[keyOf(block)] = (texts[keyOf(block)] ?? "") + gap + text;
  }
  return texts;
}

function streamEncoder(given: object, includeUsage: boolean, callOf: (call: ToolRequest) => Fields): ResponseStream {
  const paragraphs = new Paragraphs();
  let head = given;
  let prefix = "";
  /** A delta is the hot path, so all of its chunk but the text is written once for its block. */
  let opening = "";
  /** A block may stay empty, as one does whose typed answer was invalid, and then no blank line is written for it. */
  let isBlockEmpty = false;
  let calls = 0;
  let hasRefusal = false;
  const chunk = (delta: object) => `${prefix}${JSON.stringify(delta)},"finish_reason":null}]}\n\n`;

  return {
    begin(fields) {
      head = { ...given, ...fields, ...(includeUsage && { usage: null }) };
      prefix = `data: ${JSON.stringify(head).slice(0, -1)},"choices":[{"index":0,"delta":`;
      return chunk({ role: "assistant", content: "" });
    },
    stepEnd() {
      paragraphs.endStep();
      return "";
    },
    blockStart(block) {
      opening = `${prefix}{"${keyOf(block)}":`;
      hasRefusal ||= keyOf(block) === "refusal";
      isBlockEmpty = true;
      return "";
    },
    blockDelta(block, text) {
      const content = isBlockEmpty ? paragraphs.before(block) : "";
      isBlockEmpty = false;
      return `${content && chunk({ content })}${opening}${JSON.stringify(text)}},"finish_reason":null}]}\n\n`;
    },
    call: (call) => chunk({ tool_calls: [{ index: calls++, ...callOf(call) }] }),
    close(finish) {
      const { reply, choice, messageFields } = endOf(finish, hasRefusal);
      const { usage = finish.usage && usageOf(finish.usage), ...rest } = reply;
      const last = {
        ...head,
        ...rest,
        choices: [{ index: 0, delta: { refusal: finish.refusal, ...messageFields }, ...choice }],
      };
      return dataFrames(last, ...(includeUsage && usage ? [{ ...last, choices: [], usage }] : [])) + DONE;
    },
    fail: (error) => dataFrames(openAiError(error)),
  };
}
