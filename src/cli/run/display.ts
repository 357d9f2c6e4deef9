import { isatty } from "node:tty";
import type { HooklineError } from "../../client/error.ts";
import type { StreamEvent } from "../../client/stream.ts";
import { exactJson, visible } from "../../client/visible.ts";
import type { LogEntry } from "../../runtime/process/log.ts";
import type { Approval, ToolRequest } from "../../schema/events.ts";
import { isRecord, type Json } from "../../schema/json.ts";
import { paint } from "../terminal.ts";

/** A run in a terminal. The model's text goes to stdout, so that it can be piped, and all else to stderr. */
export interface Display {
  event(event: StreamEvent): void;
  askDecision(approval: Approval): void;
  askResult(request: ToolRequest): void;
  /** `echoed` if the terminal has shown what was typed. */
  answer(text: string, echoed: boolean): void;
  failure(error: HooklineError): void;
  log(entry: LogEntry): void;
}

type Style = Parameters<typeof paint>[0];

const PREVIEW_CHARS = 400;

/** Without these, no text can move the cursor, retitle the window or reach the clipboard, however it is split up. */
const CONTROLS = /[^\P{Cc}\n\t]/gu;

export function createDisplay(): Display {
  /** The stream whose last line is unfinished. */
  let open: NodeJS.WriteStream | undefined;
  let block = "";
  let answer = "";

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

  function event(event: StreamEvent): void {
    if (event.type === "text.delta" || event.type === "reasoning.delta") {
      if (event.id !== block) endLine();
      block = event.id;
    }
    switch (event.type) {
      case "step.start":
        answer = "";
        break;
      case "text.delta":
        answer += event.text;
        write(process.stdout, event.text);
        break;
      case "reasoning.delta":
        write(process.stderr, event.text, "dim");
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
        if (!answer.endsWith(event.output)) note("yellow", `A hook changed the output to: ${event.output}`);
        break;
      case "run.error":
        // The terminal frame will say the rest, but only this may quote the provider.
        if (event.code === "model_error") note("red", event.message);
        break;
      case "done":
        endLine();
        if (event.status === "blocked" || event.status === "cancelled") note("red", `The run was ${event.status}.`);
    }
  }

  return {
    event,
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
