import { createInterface, type Interface } from "node:readline";
import { isatty } from "node:tty";
import { type Client, createClient } from "../client/client.ts";
import { HooklineError } from "../client/http.ts";
import type { RunStream, StreamEvent } from "../client/stream.ts";
import { exactJson, visible } from "../client/visible.ts";
import type { LogEntry } from "../runtime/process/log.ts";
import { ConfigError } from "../schema/errors.ts";
import type { Approval, DeltaEvent, EventOf, ToolRequest } from "../schema/events.ts";
import { isRecord, type Json, parseJson } from "../schema/json.ts";
import type { ClientResult, Decision, RunRequest } from "../schema/requests.ts";
import type { Item } from "../schema/runs.ts";
import { readFlags, serverAt } from "./flags.ts";
import { stopSignal } from "./lifetime.ts";
import { onTerminal, paint } from "./terminal.ts";

const HELP = `Usage: hookline run "prompt" [options]

Runs an agent and shows what it does: the answer on stdout, and all else on stderr.
It asks before a call that needs approval: answer yes, no, edit, always, or with a reason to deny.
With nothing left on stdin, the call is denied.
For a tool that the client runs, it asks you for the result.

  --agent NAME    Needed when there are several
  --config FILE   The startup module, run in this process with nothing stored
                  (HOOKLINE_CONFIG; default hookline.config.ts)
  --url URL       Use the server at this address instead
  --key KEY       That server's key (HOOKLINE_KEY)
  --thread ID     Carry on a thread of that server's
  --join          If that thread has a run going, add the prompt to it and follow it.
                  Ctrl-C then leaves the run going
  --wait          Ask about no approval, but wait for someone else to decide it

It exits with 0 if the run completed, 130 after Ctrl-C, and otherwise 1.`;

const FLAGS = {
  agent: "string",
  config: "string",
  url: "string",
  key: "string",
  thread: "string",
  join: "boolean",
  wait: "boolean",
} as const;

export async function run(args: string[]): Promise<number> {
  // The words that are not options make up the prompt, so that it needs no quotes.
  const words: string[] = [];
  const flags = readFlags(args, FLAGS, HELP, (word) => words.push(word));
  if (!flags) return 0;
  const input = words.join(" ");
  if (input.trim() === "") throw new ConfigError('what should it run? Give a prompt: hookline run "hello"');
  if (flags.url && flags.config) throw new ConfigError("--url and --config cannot be used together");
  if (flags.key && !flags.url) throw new ConfigError("--key is for a server; name one with --url");
  if (flags.join && !(flags.url && flags.thread))
    throw new ConfigError("--join needs the --url and --thread of the run to join");
  if (flags.wait && !flags.url)
    throw new ConfigError("--wait needs a server on which someone can decide; name one with --url");

  const display = createDisplay();
  const local = flags.url ? undefined : await (await import("./local-app.ts")).localApp(flags.config, display.log);
  const options = flags.url ? serverAt(flags.url, flags.key) : { baseUrl: "http://localhost", fetch: local?.fetch };
  try {
    const client = createClient(options);
    if (flags.url && !onTerminal && (await mayResume(client, flags.agent))) display.holdText();
    const request: RunRequest = { agent: flags.agent, input, threadId: flags.thread, ifBusy: flags.join && "join" };
    return await converse(client, request, display, { isLocal: local !== undefined, waits: flags.wait === true });
  } catch (error) {
    if (!(error instanceof HooklineError)) throw error;
    display.failure(error);
    if (error.code === "thread_busy" && !flags.join) display.notice("To add your prompt to that run, use --join.");
    return 1;
  } finally {
    await local?.close();
  }
}

/** Whether the agent's runs can be resumed. A failure is ignored, since the run's own request will report it. */
async function mayResume(client: Client, name: string | undefined): Promise<boolean> {
  const { data } = await client.listAgents().catch(() => ({ data: [] }));
  return data.some((agent) => agent.resume && agent.name === (name ?? agent.name));
}

interface SessionOptions {
  /** The runs are in this process, so nobody else can answer them, now or later. */
  isLocal: boolean;
  /** Approvals are for someone else to decide. */
  waits: boolean;
}

interface Session extends SessionOptions {
  client: Client;
  display: Display;
  prompter: Prompter;
  signal: AbortSignal;
  /** The runs of the calls that were shown as awaiting approval, and whose outcomes have not been shown. */
  pending: Set<string>;
}

/** Follows a run, and then each call that it did not wait for and the reply to its outcome. Gives the exit code. */
async function converse(
  client: Client,
  request: RunRequest,
  display: Display,
  options: SessionOptions,
): Promise<number> {
  const interrupt = new AbortController();
  const { signal } = interrupt;
  void stopSignal().then(() => interrupt.abort());
  const prompter = createPrompter(display, signal);
  const session: Session = { ...options, client, display, prompter, signal, pending: new Set() };
  const first = client.stream(request, { signal });
  let status: RunStream["status"];
  try {
    status = await follow(session, first, true);
    let succeeded = status === "completed";
    for (const runId of succeeded && !first.joined ? session.pending : [])
      succeeded = (await settle(session, runId)) && succeeded;
    return succeeded ? 0 : 1;
  } catch (error) {
    if (!signal.aborted) throw error;
    if (status || first.joined) display.notice("Left without cancelling anything.");
    else {
      // A paused run would otherwise keep its thread busy until the approval expired.
      if (first.runId) await client.cancel(first.runId);
      display.event({ type: "done", runId: first.runId ?? "", status: "cancelled" });
    }
    return 130;
  } finally {
    prompter.close();
  }
}

/** Shows a run through its pauses. Unless this command started it, it may be left waiting, and is then `paused`. */
async function follow(session: Session, first: RunStream, isOwn: boolean): Promise<RunStream["status"]> {
  const { display, pending } = session;
  /** The id of the last pause, once there has been one. */
  let pausedAt: number | undefined;
  for (let stream: RunStream | undefined = first; stream; ) {
    try {
      for await (const event of stream) {
        if (stream.joined && event.type === "run.start") display.notice(`Joined ${event.runId}, shown from its start.`);
        display.event(event);
        if (event.type === "tool.result" && event.pendingRunId) pending.add(event.pendingRunId);
        for (const item of event.type === "input.joined" ? event.items : [])
          if (item.type === "tool_result" && item.outcomeOf) pending.delete(item.outcomeOf);
      }
      if (stream.status !== "paused") return stream.status;
      pausedAt = stream.lastEventId;
    } catch (error) {
      if (pausedAt === undefined || !isRefusedAnswer(error)) throw error;
      display.failure(error);
    }
    stream = await answerPause(session, first.runId ?? "", pausedAt, (isOwn && !first.joined) || session.isLocal);
  }
  display.notice(`${first.runId} is left waiting.`);
  return "paused";
}

/** A bad edit, or an answer that came too late. Either way, what the run now waits for can be asked again. */
function isRefusedAnswer(error: unknown): error is HooklineError {
  return error instanceof HooklineError && (error.code === "invalid_request" || error.code === "already_decided");
}

/** Asks about the first thing that a paused run waits for, and gives the events that follow unless it is left waiting. */
async function answerPause(
  { client, display, prompter, signal, waits }: Session,
  runId: string,
  after: number | undefined,
  mustAnswer: boolean,
): Promise<RunStream | undefined> {
  const { approvals, toolRequests } = await client.getRun(runId, { signal });
  const [approval] = approvals;
  if (approval && !waits) {
    const decision = await prompter.decision(approval, mustAnswer);
    return decision && client.decideStream(runId, approval.approvalId, decision, { signal });
  }
  const [request] = toolRequests;
  if (request) {
    const result = await prompter.result(request, mustAnswer);
    return result && client.sendResultsStream(runId, [result], { signal });
  }
  if (approval) display.notice(waitingFor(runId, approval));
  // Someone else will answer, or has, perhaps in the console.
  return client.events(runId, { after, signal });
}

const waitingFor = (runId: string, { name }: Approval) =>
  `Waiting for someone to decide ${visible(name)}, in ${runId}.`;

/** Has a call that did not wait decided, and shows what follows. False if that ends badly, but not if it is left waiting. */
async function settle(session: Session, runId: string): Promise<boolean> {
  const { client, display, signal } = session;
  if (!(await decidePending(session, runId))) {
    display.notice(`The call still awaits approval, in ${runId}. Its outcome will join the thread.`);
    return true;
  }
  const { call, reply } = await client.waitForOutcome(runId, { signal });
  if (!reply) display.notice(`The call has no outcome to show: its run is ${call.status}.`);
  if (reply?.mode !== "stream") return reply !== undefined;
  return (await follow(session, client.events(reply.id, { signal }), false)) === "completed";
}

/** False if the call is left for later. An edit may make a hook ask again. */
async function decidePending(session: Session, runId: string): Promise<boolean> {
  const { client, display, prompter, signal, isLocal, waits } = session;
  for (;;) {
    const [approval] = (await client.getRun(runId, { signal })).approvals;
    if (approval && waits) display.notice(waitingFor(runId, approval));
    if (!approval || waits) return true;
    const decision = await prompter.decision(approval, isLocal);
    if (!decision) return false;
    try {
      await client.decide(runId, approval.approvalId, decision, { signal });
    } catch (error) {
      const isForbidden = error instanceof HooklineError && error.code === "forbidden";
      if (!isForbidden && !isRefusedAnswer(error)) throw error;
      display.failure(error as HooklineError);
      if (isForbidden) return false;
    }
  }
}

/** Asks the user. If an answer `isNeeded`, the end of stdin refuses the call. Otherwise the call may be left waiting. */
interface Prompter {
  decision(approval: Approval, isNeeded: boolean): Promise<Decision | undefined>;
  result(request: ToolRequest, isNeeded: boolean): Promise<ClientResult | undefined>;
  close(): void;
}

/** Reads one line of stdin for each question. Stdin is left alone until the first. */
function createPrompter(display: Display, signal: AbortSignal): Prompter {
  let reader: Interface | undefined;
  let lines: AsyncIterator<string, undefined> | undefined;

  async function ask(question: string): Promise<string | undefined> {
    display.ask(question);
    reader ??= createInterface({ input: process.stdin, terminal: false, crlfDelay: Infinity, signal });
    lines ??= reader[Symbol.asyncIterator]();
    const { value } = await lines.next();
    signal.throwIfAborted();
    display.answer(value ?? "none", value !== undefined && isatty(0));
    return value;
  }

  return {
    async decision(approval, isNeeded) {
      const { rememberAs } = approval;
      const always = rememberAs === undefined ? "" : `a to always allow "${visible(rememberAs)}", `;
      const question = `Approve? (y, n, e to edit, ${always}${isNeeded ? "" : "l for later, "}or a reason to deny)`;
      display.approval(approval);
      // Only a plain yes approves, so an edit is shown and asked about again.
      for (let input: Json | undefined; ; ) {
        const answer = (await ask(question))?.trim();
        if (answer === undefined)
          return isNeeded ? { decision: "deny", reason: "Nobody was there to approve it." } : undefined;
        if (/^y(es)?$/i.test(answer)) return { decision: "approve", input };
        if (!isNeeded && /^l(ater)?$/i.test(answer)) return undefined;
        if (/^a(lways)?$/i.test(answer)) {
          if (always) return { decision: "approve", input, remember: true };
          display.notice("This approval cannot be remembered.");
        } else if (/^e(dit)?$/i.test(answer)) {
          const edited = readEdit(
            input ?? approval.input,
            (await ask("Change what? (field=value, or all of it as JSON)")) ?? "",
          );
          if (edited === undefined)
            display.notice("That is neither field=value nor a JSON object, so nothing is changed.");
          input = edited ?? input;
          display.input(input ?? approval.input);
        } else return { decision: "deny", reason: /^(no?)?$/i.test(answer) ? undefined : answer };
      }
    },
    async result(request, isNeeded) {
      display.request(request);
      const line = await ask("Its result? (JSON or text)");
      const { callId } = request;
      if (line === undefined) return isNeeded ? { callId, error: "Nobody was there to run it." } : undefined;
      const json = parseJson(line.trim());
      return { callId, output: json === undefined ? line : json };
    },
    close: () => reader?.close(),
  };
}

/** A value is read as JSON if it can be, but a field that holds text goes on holding text. */
function readEdit(input: Json, line: string): Json | undefined {
  const whole = parseJson(line.trim());
  if (isRecord(whole)) return whole;
  const [, field, text = ""] = /^([^\s={]+)\s*=\s*(.*)$/.exec(line.trim()) ?? [];
  if (field === undefined || !isRecord(input)) return undefined;
  const json = parseJson(text);
  const isText = json === undefined || (typeof input[field] === "string" && typeof json !== "string");
  return { ...input, [field]: isText ? text : json };
}

/** A run in a terminal. The model's text goes to stdout, so that it can be piped, and all else to stderr. */
interface Display {
  /** Keeps each reply from stdout until it is whole, since what is written to a pipe cannot be taken back. */
  holdText(): void;
  event(event: StreamEvent): void;
  approval(approval: Approval): void;
  request(request: ToolRequest): void;
  input(input: Json): void;
  ask(question: string): void;
  notice(text: string): void;
  /** Shows the user's answer, unless the terminal has already `echoed` it. */
  answer(text: string, echoed: boolean): void;
  failure(error: HooklineError): void;
  log(entry: LogEntry): void;
}

type Style = Parameters<typeof paint>[0];

const PREVIEW_CHARS = 400;

/**
 * Control characters, which are removed so that no text can move the cursor, retitle the window or reach the clipboard,
 * however it is split into deltas.
 */
const CONTROLS = /[^\P{Cc}\n\t]/gu;

/** The events that come only when the text before them can no longer be discarded. */
const AFTER_REPLY = new Set(["step.start", "tool.call", "tool.result", "step.end", "run.complete", "done"]);

function createDisplay(): Display {
  /** The stream whose last line is unfinished. */
  let open: NodeJS.WriteStream | undefined;
  let block = "";
  /** The blocks of the latest step, by their ids. */
  const blocks = new Map<string, { isText: boolean; text: string }>();
  /** The blocks that have yet to be written, if text is being held. */
  let held: Set<string> | undefined;

  function write(stream: NodeJS.WriteStream, raw: string, style?: Style): void {
    const text = raw.replace(CONTROLS, "");
    if (text === "") return;
    stream.write(style && isatty(2) ? paint(style, text) : text);
    open = text.endsWith("\n") ? undefined : stream;
  }

  function endLine(): void {
    if (open) write(open, "\n");
  }

  function note(style: Style, text: string): void {
    endLine();
    write(process.stderr, `${text}\n`, style);
  }

  function delta({ type, id, text }: DeltaEvent): void {
    const isText = type === "text.delta";
    blocks.set(id, { isText, text: (blocks.get(id)?.text ?? "") + text });
    if (id !== block) endLine();
    block = id;
    if (!isText) write(process.stderr, text, "dim");
    else if (held) held.add(id);
    else write(process.stdout, text);
  }

  function release(): void {
    for (const id of held ?? []) {
      endLine();
      write(process.stdout, blocks.get(id)?.text ?? "");
      endLine();
    }
    held?.clear();
  }

  function discard(ids: readonly string[]): void {
    note("yellow", "The run lost its server, and has been resumed.");
    for (const id of ids) {
      const { isText, text } = blocks.get(id) ?? {};
      blocks.delete(id);
      if (!text || held?.delete(id)) continue;
      note("yellow", `This ${isText ? "text" : "reasoning"} above was cut, and is discarded: ${preview(text)}`);
    }
  }

  function call({ name, input }: { name: string; input: Json }): void {
    note("cyan", `→ ${name} ${preview(input)}`);
  }

  function result({ name, status, output, editedInput, pendingRunId }: Omit<EventOf<"tool.result">, "type">): void {
    if (editedInput !== undefined) note("cyan", `→ ${name}, as edited: ${preview(editedInput)}`);
    if (pendingRunId) note("yellow", `← ${name} awaits approval, and the run goes on`);
    else note(status === "ok" ? "dim" : "red", `← ${name} ${status} ${preview(output)}`);
  }

  function joined(item: Item): void {
    if (item.type === "tool_call") call(item);
    else if (item.type === "tool_result") result(item);
    else note("bold", `+ ${preview(item.text)}`);
  }

  const showInput = (input: Json) => note("bold", exactJson(input, 2));

  const answer = () => Array.from(blocks.values(), ({ isText, text }) => (isText ? text : "")).join("");

  function event(event: StreamEvent): void {
    if (AFTER_REPLY.has(event.type)) release();
    switch (event.type) {
      case "step.start":
        blocks.clear();
        break;
      case "text.delta":
      case "reasoning.delta":
        delta(event);
        break;
      case "run.resumed":
        discard(event.discarded);
        break;
      case "input.joined":
        for (const item of event.items) joined(item);
        break;
      case "tool.call":
        call(event);
        break;
      case "tool.result":
        result(event);
        break;
      case "custom":
        note("dim", `• ${event.name} ${preview(event.data)}`);
        break;
      case "run.complete":
        if (event.reason) note("red", event.reason);
        else if (event.stopReason !== "end") note("yellow", `stopped by ${event.stopReason}`);
        if (!answer().endsWith(event.output)) note("yellow", `A hook changed the output to: ${event.output}`);
        break;
      case "run.error":
        // The terminal frame reports every failure, but only this event may quote the provider's message.
        if (event.code === "model_error") note("red", event.message);
        break;
      case "done":
        endLine();
        if (event.status === "blocked" || event.status === "cancelled") note("red", `The run was ${event.status}.`);
    }
  }

  return {
    event,
    holdText() {
      held = new Set();
    },
    approval({ name, input, reason, altered }) {
      note("yellow", visible(`${name} needs approval: ${reason}`));
      showInput(input);
      if (altered) note("red", "A hook changed what is shown here, so it is not exactly what will run.");
    },
    request({ name, input }) {
      note("yellow", `${visible(name)} is for the client to run, with:`);
      showInput(input);
    },
    input: showInput,
    ask: (question) => write(process.stderr, `${question} `, "yellow"),
    notice: (text) => note("yellow", text),
    answer(text, echoed) {
      if (echoed) open = undefined;
      else write(process.stderr, `${text}\n`);
    },
    failure({ code, message }) {
      // After a lost connection the run may still be resumed, and discard the reply that is held.
      if (code !== "connection_error") release();
      note("red", `hookline: ${message} (${code})`);
    },
    log({ level, msg, error }) {
      if (level === "info") return;
      const { class: kind, message, stack } = isRecord(error) ? error : ({} as Record<string, unknown>);
      const [frame] = Array.isArray(stack) ? stack : [];
      note("dim", [`${level}: ${msg}`, kind, message, frame].filter(Boolean).join(": "));
    },
  };
}

function preview(value: Json): string {
  const text = exactJson(value);
  return text.length > PREVIEW_CHARS ? `${text.slice(0, PREVIEW_CHARS).toWellFormed()}…` : text;
}
