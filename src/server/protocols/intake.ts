import type { Context } from "hono";
import type { RunHandle } from "../../runtime/readers/handle.ts";
import type { Starter } from "../../runtime/requests/starting.ts";
import { readWireCallId } from "../../runtime/run/ids.ts";
import { notAccepted } from "../../runtime/run/plan.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import type { MessageToolCall } from "../../schema/messages.ts";
import type { RunRequest } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import type { Acceptable } from "../../schema/terms.ts";
import type { Env } from "../env.ts";
import { startRun } from "../respond.ts";
import { threadOf } from "./conversation.ts";
import { type Entry, foldHistory, newPart, type Placed } from "./history.ts";

/** What a request holds, in no protocol's words. `threadId` defaults to the `x-thread-id` header. */
export interface Asked extends Omit<RunRequest, "agent" | "input" | "instructions"> {
  history: readonly Entry[];
  /** The stored thread has none of `history`, so all of it is added. */
  allNew?: boolean;
  keep?: Starter["keep"];
}

/** What the log has already said, so that it says each thing once. */
const logged = new WeakMap<AgentInfo, Set<string>>();

/**
 * The one way from a protocol's request to a run. Each field that a reader meets is honoured, refused, or ignored and
 * named as such. Only known field names may be given to it, since they go into a header and the log.
 */
export class Intake {
  readonly agent: AgentInfo;
  readonly isLenient: boolean;
  /** For JSON that a request holds as text. */
  readonly jsonDepth: number;
  /** What the request called each setting, where that is not `settings.<key>`. */
  readonly settingNames: Map<string, string> = new Map();
  readonly #c: Context<Env>;
  readonly #runtime: Runtime;
  readonly #ignored = new Set<string>();

  /** A `lenient` route has clients that count on its ignoring what the agent does not accept. */
  constructor(c: Context<Env>, runtime: Runtime, agent: AgentInfo, { lenient }: { lenient: boolean }) {
    this.agent = agent;
    this.jsonDepth = runtime.limits.jsonDepth;
    this.#c = c;
    this.#runtime = runtime;
    this.isLenient = lenient;
  }

  accepts(word: Acceptable): boolean {
    return this.agent.accepts?.includes(word) === true;
  }

  /** Refuses a field that was sent, unless the agent accepts it. */
  require(word: Acceptable, field: string): void {
    if (!this.accepts(word)) throw notAccepted(this.agent.name, field, word);
  }

  /** Whether to honour a field that was sent. If not, a lenient route ignores it, and any other refuses it. */
  takes(word: Acceptable, field: string): boolean {
    if (this.accepts(word)) return true;
    if (!this.isLenient) this.require(word, field);
    this.ignore(field, word);
    return false;
  }

  /** `word` is what the agent would have to accept for the field to be honoured, if anything would do. */
  ignore(field: string, word?: Acceptable): void {
    this.#ignored.add(field);
    const advice = word ? `; to honour it, add "${word}" to the accepts of agent "${this.agent.name}"` : "";
    this.logOnce(word ? "warn" : "info", `a request's ${field} was ignored${advice}`);
  }

  logOnce(level: "info" | "warn", message: string): void {
    const said = logged.get(this.agent) ?? new Set();
    if (said.has(message)) return;
    logged.set(this.agent, said.add(message));
    this.#runtime.log(level, message, { agent: this.agent.name });
  }

  /** Whether the calls and results in a history may be worth reading. If not, they are ignored or refused. */
  takesCalls(): boolean {
    return this.agent.tools.some(({ client }) => client) || this.takes("tools", "tool_calls");
  }

  /** For the response. */
  get headers(): Record<string, string> {
    return this.#ignored.size > 0 ? { "x-hookline-ignored": [...this.#ignored].sort().join(", ") } : {};
  }

  /** Starts a run, or goes on with the paused one whose results the history ends in. */
  async start(
    { history, allNew, keep, ...asked }: Asked,
    streamed: boolean,
    more?: Partial<Starter>,
  ): Promise<RunHandle> {
    const { threadId = threadOf(this.#c) } = asked;
    const system = history.flatMap((entry) => (entry.role === "system" ? [entry.text] : []));
    const instructions = system.join("\n\n");
    const isInstructed = instructions !== "" && this.takes("instructions", "system");

    const whole = foldHistory(this.#withoutAgentsCalls(history));
    requireQuestion(history, whole);
    const placed = threadId === undefined || allNew ? whole : newPart(whole);
    const request: RunRequest = {
      ...asked,
      agent: this.agent.name,
      input: placed.map(({ message }) => message),
      ...(threadId !== undefined && { threadId }),
      ...(isInstructed && { instructions }),
      ...(system.length > 0 && this.isLenient && { metadata: { ...asked.metadata, system: instructions } }),
    };
    const onUnused = (key: string) => this.ignore(this.settingNames.get(key) ?? `settings.${key}`);
    const starter = { ...more, keep, onUnused, resent: true };
    const handle = await startRun(this.#c, this.#runtime, request, streamed, starter).catch((error) => {
      throw relocate(error, placed);
    });
    // A result for one of the agent's client tools counts only in the run that asked for it.
    const own = new Set(this.agent.tools.map(({ name }) => name));
    const isLost = ({ callId, name }: MessageToolCall) =>
      own.has(name) && readWireCallId(callId)?.runId !== handle.run.id;
    if (placed.some(({ message }) => message.toolCalls?.some(isLost))) this.ignore("tool_calls");
    return handle;
  }

  /** Leaves out the calls that are not the caller's to report, and their results. */
  #withoutAgentsCalls(history: readonly Entry[]): readonly Entry[] {
    const own = new Map(this.agent.tools.map((tool) => [tool.name, tool]));
    const verdicts = new Map<string, boolean>();
    const isBelieved = ({ callId, name }: MessageToolCall) => {
      const tool = own.get(name);
      const isCallers = tool ? tool.client === true : this.takes("tools", "tool_calls");
      verdicts.set(callId, isCallers);
      if (tool && !isCallers) this.ignore("tool_calls");
      return isCallers;
    };
    return history.flatMap((entry): Entry[] => {
      if (entry.role === "tool")
        return (verdicts.get(entry.callId) ?? this.takes("tools", "tool_calls")) ? [entry] : [];
      return [entry.role === "assistant" && entry.calls ? { ...entry, calls: entry.calls.filter(isBelieved) } : entry];
    });
  }
}

function requireQuestion(history: readonly Entry[], folded: readonly Placed[]): void {
  if (folded.at(-1)?.message.toolCalls) return;
  const question = history.findLast((entry) => entry.role === "user");
  if (question?.text || question?.files?.length) return;
  const field = history.some(({ path }) => path.startsWith("input")) ? "input" : "messages";
  throw wrongField(field, "Must have a user message, the last of them with text");
}

/** The runtime names a message by its place in the run's input, which the client has never seen. */
function relocate(error: unknown, placed: readonly Placed[]): unknown {
  if (!(error instanceof Refusal)) return error;
  const [field] = (error.details?.fields ?? []) as { path: string; message: string }[];
  const path = placed[Number(/^input\[(\d+)\]/.exec(field?.path ?? "")?.[1])]?.path;
  return field && path ? wrongField(path, field.message, error.code) : error;
}
