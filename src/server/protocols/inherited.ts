import { FOLLOWED, placeParts, type SentMessage, systemTexts, textMessage } from "../../dialects/history.ts";
import { callBeforeResponse, runOfResponse } from "../../dialects/responses/encoder.ts";
import type { ResponsesRequest } from "../../dialects/responses/parser.ts";
import { RESPONSES, toolListsOf } from "../../dialects/responses/wire.ts";
import { wrongField } from "../../schema/errors.ts";
import { contentOf, type Part } from "../../schema/parts.ts";
import { parseInSteps, stringifyInSteps } from "../../util/large-json.ts";
import { inSlices, mapInSteps, type Steps } from "../../util/pace.ts";
import { type Access, ownRun } from "./stored-items.ts";

// `instructions` hold for one request, but a system message, or an item that adds tools, holds for every response that
// follows. No thread has items for those, so each run keeps them for the next.

/** What still holds from the requests before this one. */
interface Inherited {
  system: SentMessage[];
  added: AddedTools[];
  /** Under passthrough, the first place that they left free. */
  places: number;
}

/** An item's tools, and the place at which its request began. */
interface AddedTools {
  tools: unknown[];
  at: number;
}

/** A run keeps only the texts of its system messages, except under passthrough. */
type Kept = string[] | { system: Part[][]; added: AddedTools[] };

const toolsAddedBy = ({ input }: ResponsesRequest) => toolListsOf({ input }).map(({ tools }) => tools);

export async function readInherited(access: Access, body: ResponsesRequest): Promise<Inherited> {
  const { runtime, auth, incoming } = access;
  const { previous_response_id: previous } = body;
  const run = previous && (await ownRun(access, runOfResponse(previous)));
  if (!run) return { system: [], added: [], places: 0 };
  const { text = "[]", places: placesAfter } = await runtime.kept(auth, run.id);
  const places =
    placesAfter[callBeforeResponse(previous)] ?? Object.values(placesAfter).reduce((a, b) => Math.max(a, b), 0);
  const kept = (await inSlices(parseInSteps(text))) as unknown as Kept;
  if (Array.isArray(kept))
    return { system: kept.map((one) => textMessage(FOLLOWED, "system", one)), added: [], places };

  // The run may have had more requests since the response that this one follows.
  const system = kept.system
    .filter(([first]) => (first?.native?.at ?? -1) < places)
    .map((parts): SentMessage => ({ path: FOLLOWED, role: "system", parts }));
  const repeated = new Set(toolsAddedBy(body).map((tools) => JSON.stringify(tools)));
  const holds = ({ tools, at }: AddedTools) => at < places && !repeated.has(JSON.stringify(tools));
  return { system, added: incoming.isPassthrough ? kept.added.filter(holds) : [], places };
}

/** What a request sent, with the system messages from before it, and the text for its own run to keep. */
export function* withInherited(
  access: Access,
  earlier: Inherited,
  sent: readonly SentMessage[],
  body: ResponsesRequest,
): Steps<{ history: readonly SentMessage[]; keep: string | undefined }> {
  const instructions = sent.filter(({ path }) => path === "instructions");
  const input = sent.slice(instructions.length);
  const { messages, keep, size } = access.incoming.isPassthrough
    ? yield* inTheirPlaces(earlier, input, body)
    : asTexts(earlier, input);
  if (earlier.system.length + earlier.added.length > 0 && size > access.runtime.limits.bodyBytes)
    throw wrongField(FOLLOWED, "The conversation's system messages have grown past limits.bodyBytes; use instructions");
  return { history: [...instructions, ...messages], keep };
}

interface Joined {
  messages: SentMessage[];
  keep: string | undefined;
  /** How much there is to keep, in characters. */
  size: number;
}

// Some clients send their system messages with every request, and the model should read each once.

function asTexts({ system }: Inherited, input: readonly SentMessage[]): Joined {
  const own = systemTexts(input);
  const repeated = new Set(own);
  const inherited = systemTexts(system).filter((text) => !repeated.has(text));
  const texts = [...inherited, ...own];
  return {
    messages: [...inherited.map((text) => textMessage(FOLLOWED, "system", text)), ...input],
    keep: texts.length > 0 ? JSON.stringify(texts) : undefined,
    size: texts.join("").length,
  };
}

/** If a request opens by repeating a system message, the earlier copy stays, so that the provider's cache holds. */
function* inTheirPlaces(earlier: Inherited, input: readonly SentMessage[], body: ResponsesRequest): Steps<Joined> {
  const keyOf = ({ parts }: SentMessage) =>
    contentOf(parts) || JSON.stringify(parts.map((part) => part.native?.fields));
  const known = new Set(yield* mapInSteps(earlier.system, keyOf));
  const first = input.findIndex((message) => message.role !== "system" || !known.has(keyOf(message)));
  const messages = [...earlier.system, ...(first < 0 ? [] : input.slice(first))];
  yield* placeParts(messages, RESPONSES, earlier.places);
  const system = messages.flatMap(({ role, parts }) => (role === "system" ? [parts] : []));
  const added = [...earlier.added, ...toolsAddedBy(body).map((tools) => ({ tools, at: earlier.places }))];
  const keep = system.length + added.length > 0 ? yield* stringifyInSteps({ system, added } satisfies Kept) : undefined;
  return { messages, keep, size: keep?.length ?? 0 };
}
