import { parseArgs } from "node:util";
import type { Client } from "../client/api.ts";
import { type ClientOptions, createClient } from "../client/client.ts";
import { HooklineError } from "../client/error.ts";
import type { RunStream } from "../client/stream.ts";
import { ConfigError } from "../schema/errors.ts";
import type { RunRequest } from "../schema/requests.ts";
import { environment, readFlags } from "./flags.ts";
import { stopSignal } from "./lifetime.ts";
import { type Asker, createAsker } from "./run/ask.ts";
import { createDisplay, type Display } from "./run/display.ts";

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
  const local = flags.url ? undefined : await (await import("./run/local.ts")).startLocal(flags.config, display);
  const options: ClientOptions = flags.url
    ? { baseUrl: checkUrl(flags.url), apiKey: flags.key ?? environment("HOOKLINE_KEY") }
    : { baseUrl: "http://localhost", fetch: local?.fetch };
  try {
    return await converse(createClient(options), { agent: flags.agent, input, threadId: flags.thread }, display);
  } catch (error) {
    if (!(error instanceof HooklineError)) throw error;
    display.failure(error);
    return 1;
  } finally {
    await local?.close();
  }
}

/** Follows a run through its pauses, and gives the exit code. */
async function converse(client: Client, request: RunRequest, display: Display): Promise<number> {
  const interrupt = new AbortController();
  const { signal } = interrupt;
  void stopSignal().then(() => interrupt.abort());
  const asker = createAsker(display, signal);
  let stream: RunStream = client.stream(request, { signal });
  try {
    for (;;) {
      for await (const event of stream) display.event(event);
      if (stream.status !== "paused") return stream.status === "completed" ? 0 : 1;
      stream = await answerPause(client, stream, asker, signal);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
    // A paused run would otherwise keep its thread busy until the approval expired.
    if (stream.runId) await client.cancel(stream.runId);
    display.event({ type: "done", runId: stream.runId ?? "", status: "cancelled" });
    return 130;
  } finally {
    asker.close();
  }
}

/** Asks about the first thing that a paused run waits for, and gives the events that follow. */
async function answerPause(client: Client, paused: RunStream, asker: Asker, signal: AbortSignal): Promise<RunStream> {
  const { runId = "", lastEventId } = paused;
  const { approvals, toolRequests } = await client.getRun(runId, { signal });
  const [approval] = approvals;
  if (approval) return client.decideStream(runId, approval.approvalId, await asker.decision(approval), { signal });
  const [request] = toolRequests;
  if (request) return client.sendResultsStream(runId, [await asker.result(request)], { signal });
  // Someone else has answered, as they may in the console.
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
