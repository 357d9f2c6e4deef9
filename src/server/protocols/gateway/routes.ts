import type { Context } from "hono";
import type * as z from "zod";
import { estimateTokens, schemaTokens, textTokens } from "../../../runtime/entrance/tokens.ts";
import type { Runtime } from "../../../runtime/runtime.ts";
import { wrongField } from "../../../schema/errors.ts";
import { readRunBody } from "../../body.ts";
import type { Env } from "../../env.ts";
import { threadOf } from "../conversation.ts";
import { foldHistory } from "../history.ts";
import { type Asked, Intake } from "../intake.ts";
import { ChatRequest, readChat } from "./chat-request.ts";
import { chatSpeaker } from "./chat-voice.ts";
import { refuseIn } from "./errors.ts";
import { awaitExchange, type Exchange, openExchange, type Speaker, streamExchange } from "./exchange.ts";
import { MessagesRequest, readMessages } from "./messages-request.ts";
import { messagesSpeaker } from "./messages-voice.ts";
import { findTarget } from "./models.ts";
import { follow } from "./responses-previous.ts";
import { resolveReferences } from "./responses-references.ts";
import { ResponsesRequest, readResponses } from "./responses-request.ts";
import { withSystemMessages } from "./responses-system.ts";
import { responsesSpeaker } from "./responses-voice.ts";

// The protocols of model providers, for an app that takes this server for one. Each is a reader and a speaker.

export { listModels, readModel } from "./models.ts";

interface Body {
  model?: string;
  stream?: boolean | null;
}

async function receive<T extends Body>(c: Context<Env>, runtime: Runtime, schema: z.ZodType<T>, lenient = false) {
  const body = await readRunBody(c.req.raw, schema, runtime, ({ model }) => findTarget(runtime, model).agent.name);
  const { agent, model } = findTarget(runtime, body.model);
  const intake = new Intake(c, runtime, agent, { lenient });
  const streamed = body.stream === true;
  return {
    body,
    intake,
    open: (asked: Asked) => openExchange(intake, { ...asked, ...(model !== undefined && { model }) }, streamed),
    answer(exchange: Exchange, speakerFor: (exchange: Exchange, body: T) => Speaker) {
      const speaker = speakerFor(exchange, body);
      c.set("refuse", (refusal) => refuseIn(speaker.errorForm, refusal, true));
      return streamed ? streamExchange(c, runtime, exchange, speaker) : awaitExchange(c, exchange, speaker);
    },
  };
}

export async function createChatCompletion(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const { body, intake, open, answer } = await receive(c, runtime, ChatRequest, true);
  return answer(await open(readChat(body, intake)), chatSpeaker);
}

export async function createMessage(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const { body, intake, open, answer } = await receive(c, runtime, MessagesRequest);
  const exchange = await open(readMessages(body, intake));
  exchange.headers["request-id"] = exchange.handle.run.id;
  return answer(exchange, messagesSpeaker);
}

export async function createResponse(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const { body, intake, open, answer } = await receive(c, runtime, ResponsesRequest);
  const { previous_response_id: previous } = body;
  if (previous && threadOf(c) !== undefined)
    throw wrongField("previous_response_id", "Send this or x-thread-id, not both");
  const access = { runtime, auth: c.var.auth };
  const asked = readResponses(body, intake);
  const { history: sent, keep } = await withSystemMessages(
    access,
    previous,
    await resolveReferences(access, asked.history),
  );
  const exchange = previous
    ? await follow(previous, { ...access, intake, sent, open: (placed) => open({ ...asked, ...placed, keep }) })
    : await open({ ...asked, history: sent, keep });
  return answer(exchange, responsesSpeaker);
}

/** An estimate of what the request holds. To ask the provider would send it text that has not passed the hooks. */
export async function countTokens(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const { body, intake } = await receive(c, runtime, MessagesRequest);
  const { history, tools = [], output } = readMessages(body, intake);
  const specs = tools.map(({ name, description = "", parameters = {} }) => ({ name, description, parameters }));
  let tokens = schemaTokens({ tools: specs, output });
  for (const entry of history) if (entry.role === "system") tokens += textTokens(entry.text);
  tokens += estimateTokens(
    "",
    foldHistory(history).map(({ message }) => message),
  );
  return Response.json({ input_tokens: Math.ceil(tokens) }, { headers: intake.headers });
}
