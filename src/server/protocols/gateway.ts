import type { Context } from "hono";
import { chatEncoder } from "../../dialects/chat/encoder.ts";
import { type ChatRequest, parseChat } from "../../dialects/chat/parser.ts";
import type { ResponseEncoder, ResponseHead } from "../../dialects/encoder.ts";
import { foldHistory, systemTexts } from "../../dialects/history.ts";
import { messagesEncoder } from "../../dialects/messages/encoder.ts";
import { type MessagesRequest, parseMessages } from "../../dialects/messages/parser.ts";
import { responsesEncoder } from "../../dialects/responses/encoder.ts";
import type { ResponsesRequest } from "../../dialects/responses/parser.ts";
import { estimateTokens, schemaTokens, tokensIn } from "../../runtime/entrance/tokens.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { wrongField } from "../../schema/errors.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { Protocol } from "../../schema/terms.ts";
import { inSlices } from "../../util/pace.ts";
import type { Env } from "../env.ts";
import { awaitExchange, type Exchange, openExchange, streamExchange } from "./exchange.ts";
import { findTarget } from "./models.ts";
import { refuseIn } from "./refusals.ts";
import { ProtocolRequest, type StartRequest, threadOf } from "./request.ts";
import { continueFrom } from "./stored-responses.ts";

// The routes of model providers, for an app that takes this server for one.

interface Body {
  model?: string;
  stream?: boolean | null;
}

function receive<T extends Body>(c: Context<Env>, runtime: Runtime, body: T, protocol: Protocol) {
  const { agent, model } = findTarget(runtime, body.model);
  const incoming = new ProtocolRequest(c, runtime, agent, {
    lenient: protocol === "chat",
    gateway: { protocol, model, body: body as object as JsonObject },
  });
  const streamed = body.stream === true;
  return {
    incoming,
    open: (parsed: StartRequest) =>
      openExchange(incoming, { ...parsed, ...(model !== undefined && { model }) }, protocol, streamed),
    answer(exchange: Exchange, encoderFor: (head: ResponseHead, body: T) => ResponseEncoder) {
      const encoder = encoderFor({ id: exchange.id, run: exchange.handle.run }, body);
      c.set("refuse", (refusal) => refuseIn(encoder.errorForm, refusal, true));
      return streamed ? streamExchange(c, runtime, exchange, encoder) : awaitExchange(c, exchange, encoder);
    },
  };
}

export async function createChatCompletion(c: Context<Env>, runtime: Runtime, body: ChatRequest): Promise<Response> {
  const { incoming, open, answer } = receive(c, runtime, body, "chat");
  return answer(await open(await inSlices(parseChat(body, incoming))), chatEncoder);
}

export async function createMessage(c: Context<Env>, runtime: Runtime, body: MessagesRequest): Promise<Response> {
  const { incoming, open, answer } = receive(c, runtime, body, "messages");
  const exchange = await open(await inSlices(parseMessages(body, incoming)));
  exchange.headers["request-id"] = exchange.handle.run.id;
  return answer(exchange, messagesEncoder);
}

export async function createResponse(c: Context<Env>, runtime: Runtime, body: ResponsesRequest): Promise<Response> {
  const { incoming, open, answer } = receive(c, runtime, body, "responses");
  const { previous_response_id: previous } = body;
  if (previous && threadOf(c) !== undefined)
    throw wrongField("previous_response_id", "Send this or x-thread-id, not both");
  const exchange = await continueFrom({ runtime, auth: c.var.auth, incoming }, body, (start) =>
    open({ ...start, willContinue: body.store !== false }),
  );
  return answer(exchange, responsesEncoder);
}

/** An estimate of what the request holds. To ask the provider would send it text that has not passed the hooks. */
export async function countTokens(c: Context<Env>, runtime: Runtime, body: MessagesRequest): Promise<Response> {
  const { incoming } = receive(c, runtime, body, "messages");
  const { history, tools = [], output } = await inSlices(parseMessages(body, incoming));
  const specs = tools.map(({ name, description = "", parameters = {} }) => ({ name, description, parameters }));
  let tokens = await inSlices(schemaTokens({ tools: specs, output }));
  for (const text of systemTexts(history)) tokens += await inSlices(tokensIn(text));
  const messages = (await inSlices(foldHistory(history))).map(({ message }) => message);
  tokens += await inSlices(estimateTokens("", messages));
  return Response.json({ input_tokens: Math.ceil(tokens) }, { headers: incoming.headers });
}
