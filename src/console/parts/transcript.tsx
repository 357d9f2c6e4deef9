import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { exactJson, visible } from "../../client/visible.ts";
import type { Json } from "../../schema/json.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import { type MessageItem, type ReplyEntry, splitItems, type ToolEntry } from "../entries.ts";
import type { LiveRun } from "../live-run.ts";
import { href } from "../route.ts";
import { StoredFiles } from "./files.tsx";
import { Markdown } from "./markdown.tsx";
import { Decided } from "./outcome.tsx";
import { Icon, Status, textPieces } from "./ui.tsx";

const AUTHORS = { hook: "A hook", model: "A model" };

/** What went into a run. `by` labels the messages that its caller wrote. */
export function RunInput({ messages, by }: { messages: readonly MessageItem[]; by?: string | null }): JSX.Element {
  return (
    <>
      {messages.map(({ id, role, text, files, author }) => {
        const label = author ? AUTHORS[author] : role === "user" && by;
        return (
          <div key={id} class="message">
            {label && <span class="label author">{label}</span>}
            {text && <Text kind={role === "user" ? "user" : "reply"} text={text} />}
            {files && <StoredFiles files={files} />}
          </div>
        );
      })}
    </>
  );
}

interface ReplyProps {
  live: LiveRun;
  /** Each is shown after the call whose id is its key. */
  cards?: ReadonlyMap<string, JSX.Element>;
  /** Without this, text is shown exactly as it was published. */
  markdown?: boolean;
}

export function RunReply({ live, cards, markdown = false }: ReplyProps): JSX.Element {
  const { run, log } = live;
  const { reply } = useMemo(() => splitItems(run.items), [run.items]);
  const entries = log?.entries ?? reply;
  const isTyped = run.object !== undefined;
  const rewritten = useMemo(() => {
    const said = [...reply.values()].map((entry) => (entry.kind === "text" ? entry.text : "")).join("");
    return run.status === "completed" && !said.endsWith(run.output);
  }, [run]);

  // One flat list with keys, so that a card keeps its state when its call appears above it.
  const parts = [...entries].flatMap(([key, entry]) => {
    if (isTyped && entry.kind === "text" && entry.text === run.output) return [];
    // An edit may make a hook ask again, so a call can have several decisions. Its card shows the latest.
    const card = cards?.get(key);
    const decisions = run.decisions.filter(({ callId, approvalId }) => callId === key && approvalId !== card?.key);
    const decided = decisions.map((decision) => (
      <p key={decision.approvalId} class="small muted">
        <Decided record={decision} />
      </p>
    ));
    return [<EntryView key={key} entry={entry} run={run} markdown={markdown} />, ...decided, card];
  });
  for (const [callId, card] of cards ?? []) if (!entries.has(callId)) parts.push(card);

  return (
    <>
      {parts.filter(Boolean)}
      {isTyped && <Value label="Typed output" value={JSON.stringify(run.object, null, 2)} />}
      {rewritten && !isTyped && (
        <div class="aside">
          <span class="label">Output, as a hook left it</span>
          <ModelText text={run.output} markdown={markdown} />
        </div>
      )}
    </>
  );
}

function EntryView({ entry, run, markdown }: { entry: ReplyEntry; run: Run; markdown: boolean }): JSX.Element {
  switch (entry.kind) {
    case "text":
      return <ModelText text={entry.text} markdown={markdown} />;
    case "reasoning":
      return (
        <div class="aside muted">
          <span class="label">Reasoning</span>
          <ModelText text={entry.text} markdown={markdown} />
        </div>
      );
    case "joined":
      return <RunInput messages={[entry.message]} by="Added during the run" />;
    case "notice":
      return <p class="small muted">{entry.text}</p>;
    case "custom":
      return (
        <p class="custom clip muted">
          <code>{entry.name}</code> <code>{JSON.stringify(entry.data)}</code>
        </p>
      );
    case "tool":
      return <ToolCall entry={entry} run={run} />;
  }
}

function ModelText({ text, markdown }: { text: string; markdown: boolean }): JSX.Element {
  return markdown ? <Markdown text={text} /> : <Text kind="reply" text={text} />;
}

export function Text({ kind, text }: { kind: "user" | "reply"; text: string }): JSX.Element {
  return <div class={`text ${kind}`}>{useMemo(() => textPieces(text), [text])}</div>;
}

function ToolCall({ entry, run }: { entry: ToolEntry; run: RunSummary }): JSX.Element {
  const [open, setOpen] = useState(false);
  const { editedInput, pendingRunId } = entry;
  const [input, output] = useMemo(() => [editedInput ?? entry.input, entry.output].map(preview), [entry]);
  const ownRunId = pendingRunId ?? entry.outcomeOf;
  return (
    <details class="tool" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name="chevron" />
        <code class="name">{entry.name}</code>
        <code class="clip muted">{input && visible(input)}</code>
        <Status value={pendingRunId ? "sent for approval" : (entry.status ?? withoutResult(entry, run))} />
        {output && !open && <code class="clip muted result">→ {output}</code>}
      </summary>
      {open && (
        <div class="stack">
          <Value label="Input" value={entry.input === undefined ? undefined : exactJson(entry.input, 2)} />
          {editedInput !== undefined && <Value label="Input, as edited" value={exactJson(editedInput, 2)} />}
          <Value label="Output" value={entry.output} />
          {ownRunId && <a href={href("runs", ownRunId)}>The call's own run</a>}
        </div>
      )}
    </details>
  );
}

/** A hook may keep a call's result from clients, so having none does not mean that the call is unfinished. */
function withoutResult({ over }: ToolEntry, { status, stopReason }: RunSummary): string {
  if (over || stopReason === "end") return "result not shown";
  return status === "running" ? status : status === "paused" ? "waiting" : "no result";
}

function Value({ label, value }: { label: string; value: Json | undefined }): JSX.Element | null {
  if (value === undefined) return null;
  return (
    <div>
      <span class="label">{label}</span>
      <pre>{typeof value === "string" ? value : JSON.stringify(value, null, 2)}</pre>
    </div>
  );
}

function preview(value: Json | undefined): string | undefined {
  return JSON.stringify(value)?.slice(0, 200);
}
