import type { Context } from "hono";
import * as z from "zod";
import {
  foldHistory,
  hasContent,
  type LocatedMessage,
  newMessages,
  placeParts,
  type SentMessage,
  systemTexts,
  untranslatedIn,
} from "../../dialects/history.ts";
import type { ParseContext, ParsedRequest } from "../../dialects/parser.ts";
import { readJson } from "../../runtime/loop/reply.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import type { Starter } from "../../runtime/requests.ts";
import { fileNote } from "../../runtime/run/input.ts";
import { notAccepted } from "../../runtime/run/plan.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import { readWireCallId } from "../../schema/ids.ts";
import type { Json, JsonObject } from "../../schema/json.ts";
import type { MessageToolCall } from "../../schema/messages.ts";
import { type Part, withParts } from "../../schema/parts.ts";
import { type RunRequest, ThreadId, ToolName } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import type { Acceptable, Protocol } from "../../schema/terms.ts";
import { parseInSteps } from "../../util/large-json.ts";
import { inSlices, isStepDue, type Steps } from "../../util/pace.ts";
import { validate } from "../../util/validate.ts";
import { maxKeys } from "../body.ts";
import type { Env } from "../env.ts";
import { listIgnored, startRun } from "../respond.ts";

// The one way from a protocol's request to a run.

/** `threadId` defaults to the `x-thread-id` header. */
export interface StartRequest
  extends ParsedRequest,
    Pick<Starter, "keep" | "branchOf" | "ownMessages" | "willContinue"> {
  /** The stored thread has none of `history`, so all of it is added. */
  allNew?: boolean;
  /** Under passthrough, the first place that the requests which it follows have left free. */
  places?: number;
  /** The run whose history `history` begins with a copy of. */
  follows?: string;
}

/** Arguments are JSON inside strings, where the limits on a body do not see how many values it has. */
const MAX_ARGUMENT_VALUES = 2_000_000;

/** Under passthrough these go to the provider, since they say what the body means. */
const FORWARDED_HEADERS = ["anthropic-beta", "anthropic-version", "openai-beta"];

/** The fields that hookline reads whole, and writes itself. */
const OWN_FIELDS: Record<Protocol, readonly string[]> = {
  chat: ["model", "messages"],
  messages: ["model", "messages", "system"],
  responses: ["model", "input", "instructions"],
};

/** A request on one of the gateway's routes. */
interface Gateway {
  protocol: Protocol;
  /** The name that it gives for one of the agent's `models`, if it gives one. */
  model: string | undefined;
  body: JsonObject;
}

/** What the log has already said, so that it says each thing once. */
const logged = new WeakMap<AgentInfo, Set<string>>();

/** A request that is being parsed for an agent. It collects what was ignored, and then starts the run. */
export class ProtocolRequest implements ParseContext {
  readonly agent: AgentInfo;
  readonly isLenient: boolean;
  readonly isPassthrough: boolean;
  readonly isNative: boolean;
  readonly settingNames: Map<string, string> = new Map();
  readonly #c: Context<Env>;
  readonly #runtime: Runtime;
  readonly #ignored = new Set<string>();
  /** What is ignored for want of a provider of this protocol. These names are the caller's. */
  readonly #untranslated = new Set<string>();
  /** What the agent does not accept, and so must not reach the provider even under passthrough. */
  readonly #withheld = new Set<string>();
  readonly #unseen = new Map<string, NonNullable<Starter["unseen"]>[number]>();
  readonly #gateway: Gateway | undefined;
  #argumentValues = 0;

  constructor(
    c: Context<Env>,
    runtime: Runtime,
    agent: AgentInfo,
    { lenient, gateway }: { lenient: boolean; gateway?: Gateway },
  ) {
    this.agent = agent;
    this.#c = c;
    this.#runtime = runtime;
    this.#gateway = gateway;
    this.isLenient = lenient;
    this.isPassthrough = gateway !== undefined && this.accepts("passthrough");
    this.isNative =
      gateway !== undefined && this.isPassthrough && runtime.speaks(agent.name, gateway.model, gateway.protocol);
  }

  accepts(word: Acceptable): boolean {
    return this.agent.accepts?.includes(word) === true;
  }

  require(word: Acceptable, field: string): void {
    if (!this.accepts(word)) throw notAccepted(this.agent.name, field, word);
  }

  takes(word: Acceptable, field: string): boolean {
    if (this.accepts(word)) return true;
    if (!this.isLenient) this.require(word, field);
    this.ignore(field, word);
    return false;
  }

  ignore(field: string, word?: Acceptable): void {
    this.#ignored.add(field);
    if (word) this.#withheld.add(field);
    const advice = word ? `; to honour it, add "${word}" to the accepts of agent "${this.agent.name}"` : "";
    this.logOnce(word ? "warn" : "info", `a request's ${field} was ignored${advice}`);
  }

  pass(field: string): void {
    if (!this.isPassthrough) this.ignore(field);
    else if (!this.isNative) this.#untranslated.add(field);
  }

  noteUnseen(type: "tool" | "field", sent: string): void {
    const name = ToolName.safeParse(sent).success ? sent : "unknown";
    this.#unseen.set(`${type} ${name}`, { type, name });
  }

  logOnce(level: "info" | "warn", message: string): void {
    const said = logged.get(this.agent) ?? new Set();
    if (said.has(message)) return;
    logged.set(this.agent, said.add(message));
    this.#runtime.log(level, message, { agent: this.agent.name });
  }

  takesCalls(): boolean {
    return this.agent.tools.some(({ client }) => client) || this.takes("tools", "tool_calls");
  }

  *readArguments(text: string, isLoose = false): Steps<Json> {
    const { jsonDepth } = this.#runtime.limits;
    const measure = (values: number, depth: number, width: number) => {
      this.#argumentValues += values;
      if (this.#argumentValues > MAX_ARGUMENT_VALUES) {
        throw new Refusal("too_large", `the calls' arguments hold more than ${MAX_ARGUMENT_VALUES} values`);
      }
      if (depth > jsonDepth || width > maxKeys(this.#runtime.limits)) throw new RangeError();
    };
    const parseExactly = (piece: string) => {
      const parsed = readJson(piece, jsonDepth);
      if ("problem" in parsed) throw new RangeError();
      return parsed.value;
    };
    try {
      return yield* parseInSteps(text.trim() || "{}", { measure, parse: isLoose ? undefined : parseExactly });
    } catch (error) {
      if (error instanceof Refusal) throw error;
      return isLoose && error instanceof SyntaxError ? {} : text;
    }
  }

  readonly fileNote: ParseContext["fileNote"] = fileNote;

  /** For the response. */
  get headers(): Record<string, string> {
    const names = [...[...this.#ignored].sort(), ...listIgnored([...this.#untranslated].sort())];
    return names.length > 0 ? { "x-hookline-ignored": names.join(", ") } : {};
  }

  /** Starts a run, or goes on with the paused one whose results the history ends in. */
  async start(
    { history, allNew, keep, branchOf, ownMessages, willContinue, places, follows, ...parsed }: StartRequest,
    streamed: boolean,
    more?: Partial<Starter>,
  ): Promise<RunHandle> {
    const { threadId = threadOf(this.#c) } = parsed;
    const system = systemTexts(history);
    const instructions = system.join("\n\n");
    const isInstructed = instructions !== "" && this.takes("instructions", "system");

    const isStored = willContinue === true || threadId !== undefined || follows !== undefined;
    const native = this.isPassthrough
      ? await inSlices(this.#native(history, isStored, { places, follows }))
      : undefined;
    const whole = await inSlices(this.#fold(history));
    // What a whole history must have in it is the provider's to say.
    if (!this.isNative || (threadId !== undefined && !allNew)) requireQuestion(history, whole);
    else if (whole.length === 0) whole.push({ path: "", message: withParts({ role: "user", content: "" }, []) });
    const placed = threadId === undefined || allNew ? whole : newMessages(whole);
    const request: RunRequest = {
      ...parsed,
      agent: this.agent.name,
      input: placed.map(({ message }) => message),
      ...(threadId !== undefined && { threadId }),
      ...(isInstructed && { instructions }),
      ...(system.length > 0 && this.isLenient && { metadata: { ...parsed.metadata, system: instructions } }),
    };
    const onUnused = (key: string) => this.ignore(this.settingNames.get(key) ?? `settings.${key}`);
    ownMessages ??= placed === whole ? undefined : history;
    const protocol = this.#gateway?.protocol;
    const unseen = [...this.#unseen.values()];
    const starter = {
      ...more,
      keep,
      branchOf,
      ownMessages,
      willContinue,
      protocol,
      native,
      unseen,
      onUnused,
      resent: true,
    };
    const handle = await startRun(this.#c, this.#runtime, request, streamed, starter).catch((error) => {
      throw relocate(error, placed);
    });
    // A result for one of the agent's client tools counts only in the run that asked for it.
    const own = new Set(this.agent.tools.map(({ name }) => name));
    const isContinued = this.isNative && Boolean(handle.driven?.answered.length);
    const isLost = ({ callId, name }: MessageToolCall) =>
      own.has(name) && !isContinued && readWireCallId(callId)?.runId !== handle.run.id;
    if (placed.some(({ message }) => message.toolCalls?.some(isLost))) this.ignore("tool_calls");
    return handle;
  }

  /** What the request holds beyond its messages and a run's options. */
  *#native(
    history: readonly SentMessage[],
    isStored: boolean,
    earlier: Pick<StartRequest, "places" | "follows">,
  ): Steps<Starter["native"]> {
    const { protocol: dialect, body } = this.#gateway as Gateway;
    if (!this.isNative) for (const name of yield* untranslatedIn(history)) this.pass(name);
    const { system, places } = yield* placeParts(history, dialect, earlier.places);
    const fields = { ...body };
    // These are emptied rather than removed, so that the writer knows their order and whether each was a string or a list.
    for (const name of OWN_FIELDS[dialect])
      if ((fields[name] as { length?: number } | null)?.length)
        fields[name] = typeof fields[name] === "string" ? "" : [];
    for (const name of [...this.#withheld, "stream"]) delete fields[name];
    if (dialect === "responses" && body.previous_response_id) delete fields.previous_response_id;
    const headers: Record<string, string> = {};
    for (const name of FORWARDED_HEADERS) {
      const value = this.#c.req.header(name);
      if (!value) continue;
      if (!/^[ -~]+$/.test(value)) throw wrongField(name, "Must be printable ASCII");
      if (name.endsWith("-beta")) this.pass(name);
      headers[name] = value;
    }
    const isAccepted = this.accepts("instructions");
    return {
      dialect,
      fields,
      headers,
      system: isAccepted ? system : system.filter(({ native }) => native?.fields.tools),
      ...(isStored && { stored: { places, follows: earlier.follows } }),
    };
  }

  /** Folds a history, without the calls that are not the caller's to report, or their results. */
  *#fold(history: readonly SentMessage[]): Steps<LocatedMessage[]> {
    const own = new Map(this.agent.tools.map((tool) => [tool.name, tool]));
    const verdicts = new Map<string, boolean>();
    const isCallersCall = ({ callId, name }: MessageToolCall) => {
      const tool = own.get(name);
      const isCallers = tool ? tool.client === true : this.takes("tools", "tool_calls");
      verdicts.set(callId, isCallers);
      if (tool && !isCallers) this.ignore("tool_calls");
      if (!isCallers) this.noteUnseen("tool", name);
      return isCallers;
    };
    const isKept = (part: Part) => part.type !== "call" || isCallersCall(part.call);
    const kept: SentMessage[] = [];
    for (const message of history) {
      if (isStepDue()) yield;
      if (message.role === "assistant") kept.push({ ...message, parts: message.parts.filter(isKept) });
      else if (message.role !== "tool" || (verdicts.get(message.callId) ?? this.takes("tools", "tool_calls")))
        kept.push(message);
      else if (!verdicts.has(message.callId)) this.noteUnseen("tool", "unknown");
    }
    return yield* foldHistory(kept, this.isNative);
  }
}

function requireQuestion(history: readonly SentMessage[], folded: readonly LocatedMessage[]): void {
  if (folded.at(-1)?.message.toolCalls) return;
  const question = history.findLast(({ role }) => role === "user");
  if (question && hasContent(question)) return;
  const field = history.some(({ path }) => path.startsWith("input")) ? "input" : "messages";
  throw wrongField(field, "Must have a user message, the last of them with text");
}

/** The runtime names a message by its place in the run's input, which the client has never seen. */
function relocate(error: unknown, placed: readonly LocatedMessage[]): unknown {
  if (!(error instanceof Refusal)) return error;
  const [field] = (error.details?.fields ?? []) as { path: string; message: string }[];
  const path = placed[Number(/^input\[(\d+)\]/.exec(field?.path ?? "")?.[1])]?.path;
  return field && path ? wrongField(path, field.message, error.code) : error;
}

const ThreadHeader = z.object({ "x-thread-id": ThreadId.optional() });

export function threadOf(c: Context<Env>): string | undefined {
  return validate(ThreadHeader, { "x-thread-id": c.req.header("x-thread-id") })["x-thread-id"];
}
