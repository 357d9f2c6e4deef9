import { createInterface, type Interface } from "node:readline";
import { isatty } from "node:tty";
import { parseArgs } from "node:util";
import type { Client } from "../client/client.ts";
import { type ClientOptions, createClient } from "../client/client.ts";
import { HooklineError } from "../client/http.ts";
import type { RunStream, StreamEvent } from "../client/stream.ts";
import { exactJson, visible } from "../client/visible.ts";
import type { LogEntry } from "../runtime/process/log.ts";
import { ConfigError } from "../schema/errors.ts";
import type { Approval, DeltaEvent, ToolRequest } from "../schema/events.ts";
import { isRecord, type Json, parseJson } from "../schema/json.ts";
import type { ClientResult, Decision, RunRequest } from "../schema/requests.ts";
import { environment, readFlags } from "./flags.ts";
import { stopSignal } from "./lifetime.ts";
import { onTerminal, paint } from "./terminal.ts";

const HELP = `Usage: hookline run "prompt" [options]

Runs an agent and shows what it does: the answer on stdout, and all else on stderr.
It asks before a call that needs approval. With nothing left on stdin, the call is denied.
For a tool that the client runs, it asks you for the result.

  --agent NAME    Needed when there are several
  --config FILE   The startup module, run in this process with nothing stored
                  (HOOKLINE_CONFIG; default hookline.config.ts)
  --url URL       Use the server at this address instead
  --key KEY       That server's key (HOOKLINE_KEY)
  --thread ID     Carry on a thread of that server's

It exits with 0 if the run completed, 130 after Ctrl-C, and otherwise 1.`;

const FLAGS = { agent: "string", config: "string", url: "string", key: "string", thread: "string" } as const;

export async function run(args: string[]): Promise<number> {
  const { input, rest } = takePrompt(args);
  const flags = readFlags(rest, FLAGS, HELP);
  if (!flags) return 0;
  if (input.trim() === "") throw new ConfigError('what should it run? Give a prompt: hookline run "hello"');
  if (flags.url && flags.config) throw new ConfigError("--url and --config cannot be used together");
  if (flags.key && !flags.url) throw new ConfigError("--key is for a server; name one with --url");

  const display = createDisplay();
  const local = flags.url ? undefined : await (await import("./local-app.ts")).localApp(flags.config, display.log);
  const options: ClientOptions = flags.url
    ? { baseUrl: checkUrl(flags.url), apiKey: flags.key ?? environment("HOOKLINE_KEY") }
    : { baseUrl: "http://localhost", fetch: local?.fetch };
  try {
    const client = createClient(options);
    if (flags.url && !onTerminal && (await mayResume(client, flags.agent))) display.holdText();
    return await followRun(client, { agent: flags.agent, input, threadId: flags.thread }, display);
  } catch (error) {
    if (!(error instanceof HooklineError)) throw error;
    display.failure(error);
    return 1;
  } finally {
    await local?.close();
  }
}

/** Whatever keeps this from being known is for the run's own request to report. */
async function mayResume(client: Client, name: string | undefined): Promise<boolean> {
  const { data } = await client.listAgents().catch(() => ({ data: [] }));
  return data.some((agent) => agent.resume && agent.name === (name ?? agent.name));
}

/** Follows a run through its pauses, and gives the exit code. */
async function followRun(client: Client, request: RunRequest, display: Display): Promise<number> {
  const interrupt = new AbortController();
  const { signal } = interrupt;
  void stopSignal().then(() => interrupt.abort());
  const prompter = createPrompter(display, signal);
  let stream: RunStream = client.stream(request, { signal });
  try {
    for (;;) {
      for await (const event of stream) display.event(event);
      if (stream.status !== "paused") return stream.status === "completed" ? 0 : 1;
      stream = await answerPause(client, stream, prompter, signal);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
    // A paused run would otherwise keep its thread busy until the approval expired.
    if (stream.runId) await client.cancel(stream.runId);
    display.event({ type: "done", runId: stream.runId ?? "", status: "cancelled" });
    return 130;
  } finally {
    prompter.close();
  }
}

/** Asks about the first thing that a paused run waits for, and gives the events that follow. */
async function answerPause(
  client: Client,
  paused: RunStream,
  prompter: Prompter,
  signal: AbortSignal,
): Promise<RunStream> {
  const { runId = "", lastEventId } = paused;
  const { approvals, toolRequests } = await client.wait(runId, { signal });
  const [approval] = approvals;
  if (approval) return client.decideStream(runId, approval.approvalId, await prompter.decision(approval), { signal });
  const [request] = toolRequests;
  if (request) return client.sendResultsStream(runId, [await prompter.result(request)], { signal });
  // Nothing is waiting, so someone else has answered, perhaps in the console.
  return client.events(runId, { after: lastEventId, signal });
}

/** Words that are not options make up the prompt, so that it needs no quotes. */
function takePrompt(args: string[]): { input: string; rest: string[] } {
  const options = Object.fromEntries(Object.entries(FLAGS).map(([name, type]) => [name, { type }]));
  const { positionals, tokens } = parseArgs({ args, options, strict: false, tokens: true });
  const taken = new Set(tokens.filter(({ kind }) => kind === "positional").map(({ index }) => index));
  return { input: positionals.join(" "), rest: args.filter((_, index) => !taken.has(index)) };
}

function checkUrl(url: string): string {
  if (/^https?:\/\//i.test(url) && URL.canParse(url)) return url;
  throw new ConfigError("--url must be an http or https URL, such as http://localhost:8787");
}

interface Prompter {
  decision(approval: Approval): Promise<Decision>;
  result(request: ToolRequest): Promise<ClientResult>;
  close(): void;
}

/** Reads one line of stdin for each question. Stdin is left alone until the first. */
function createPrompter(display: Display, signal: AbortSignal): Prompter {
  let reader: Interface | undefined;
  let lines: AsyncIterator<string, undefined> | undefined;

  async function readLine(): Promise<string | undefined> {
    reader ??= createInterface({ input: process.stdin, terminal: false, crlfDelay: Infinity, signal });
    lines ??= reader[Symbol.asyncIterator]();
    const { value } = await lines.next();
    signal.throwIfAborted();
    return value;
  }

  return {
    async decision(approval) {
      display.askDecision(approval);
      const line = await readLine();
      const decision = readDecision(line);
      display.answer(decision.decision === "approve" ? "yes" : "no", line !== undefined && isatty(0));
      return decision;
    },
    async result(request) {
      display.askResult(request);
      const line = await readLine();
      display.answer(line ?? "none", line !== undefined && isatty(0));
      const { callId } = request;
      if (line === undefined) return { callId, error: "Nobody was there to run it." };
      const json = parseJson(line.trim());
      return { callId, output: json === undefined ? line : json };
    },
    close: () => reader?.close(),
  };
}

/** Only a plain yes approves. */
function readDecision(line: string | undefined): Decision {
  if (line === undefined) return { decision: "deny", reason: "Nobody was there to approve it." };
  const answer = line.trim();
  if (/^y(es)?$/i.test(answer)) return { decision: "approve" };
  return { decision: "deny", reason: /^(no?)?$/i.test(answer) ? undefined : answer };
}

/** A run in a terminal. The model's text goes to stdout, so that it can be piped, and all else to stderr. */
interface Display {
  /** Keeps each reply from stdout until it is whole, since what is written to a pipe cannot be taken back. */
  holdText(): void;
  event(event: StreamEvent): void;
  askDecision(approval: Approval): void;
  askResult(request: ToolRequest): void;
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
      case "tool.call":
        note("cyan", `→ ${event.name} ${preview(event.input)}`);
        break;
      case "tool.result":
        note(event.status === "ok" ? "dim" : "red", `← ${event.name} ${event.status} ${preview(event.output)}`);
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
    askDecision({ name, input, reason, altered }) {
      note("yellow", visible(`${name} needs approval: ${reason}`));
      note("bold", exactJson(input, 2));
      if (altered) note("red", "A hook changed what is shown here, so it is not exactly what will run.");
      write(process.stderr, "Approve? (y, n, or a reason to deny) ", "yellow");
    },
    askResult({ name, input }) {
      note("yellow", `${visible(name)} is for the client to run, with:`);
      note("bold", exactJson(input, 2));
      write(process.stderr, "Its result? (JSON or text) ", "yellow");
    },
    answer(text, echoed) {
      if (echoed) open = undefined;
      else write(process.stderr, `${text}\n`);
    },
    failure({ code, message }) {
      // A run that has been lost sight of may yet discard its reply.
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
