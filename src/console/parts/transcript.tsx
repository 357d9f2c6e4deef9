import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { exactJson, visible } from "../../client/visible.ts";
import type { FileInfo } from "../../schema/files.ts";
import type { Json } from "../../schema/json.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import { type MessageItem, type ReplyEntry, splitItems, type ToolEntry } from "../entries.ts";
import { bytes } from "../format.ts";
import type { LiveRun } from "../live-run.ts";
import { href } from "../route.ts";
import { useSession } from "../session.ts";
import { Decided } from "./outcome.tsx";
import { ErrorNotice, Icon, Status } from "./ui.tsx";

/** What went into a run. */
export function RunInput({ messages }: { messages: readonly MessageItem[] }): JSX.Element {
  return (
    <>
      {messages.map(({ id, role, text, files }) => (
        <div key={id} class="message">
          {text && <Text kind={role === "user" ? "user" : "reply"} text={text} />}
          {files && <StoredFiles files={files} />}
        </div>
      ))}
    </>
  );
}

/** A run's reply. Each of `cards` is shown after the call whose id is its key. */
export function RunReply({ live, cards }: { live: LiveRun; cards?: ReadonlyMap<string, JSX.Element> }): JSX.Element {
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
    return [<EntryView key={key} entry={entry} run={run} />, ...decided, card];
  });
  for (const [callId, card] of cards ?? []) if (!entries.has(callId)) parts.push(card);

  return (
    <>
      {parts.filter(Boolean)}
      {isTyped && <Value label="Typed output" value={JSON.stringify(run.object, null, 2)} />}
      {rewritten && !isTyped && (
        <div class="aside">
          <span class="label">Output, as a hook left it</span>
          <Text kind="reply" text={run.output} />
        </div>
      )}
    </>
  );
}

function EntryView({ entry, run }: { entry: ReplyEntry; run: Run }): JSX.Element {
  switch (entry.kind) {
    case "text":
      return <Text kind="reply" text={entry.text} />;
    case "reasoning":
      return (
        <div class="aside muted">
          <span class="label">Reasoning</span>
          <Text kind="reply" text={entry.text} />
        </div>
      );
    case "joined":
      return <RunInput messages={[entry.message]} />;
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

/** Matches about 2,000 characters, extended to the end of the line if that is near, and otherwise of the word. */
const PIECE = /[\s\S]{1,2000}[^\n]{0,4000}\S{0,200}\s?/gu;

/** Renders text in pieces, so that while a long text grows the browser lays out only the last piece again. */
export function Text({ kind, text }: { kind: "user" | "reply"; text: string }): JSX.Element {
  const pieces = useMemo(() => [...text.matchAll(PIECE)], [text]);
  return (
    <div class={`text ${kind}`}>
      {pieces.map((piece) => (
        <div key={piece.index}>{piece[0]}</div>
      ))}
    </div>
  );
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

export function FileLabel({ name, size }: { name: string; size: number }): JSX.Element {
  return (
    <>
      <Icon name="file" />
      <span class="clip">{visible(name)}</span>
      <span class="number muted">{bytes(size)}</span>
    </>
  );
}

function StoredFiles({ files }: { files: readonly FileInfo[] }): JSX.Element {
  const { client } = useSession();
  const [error, setError] = useState<Error>();

  /**
   * Fetches the file, because a plain link could not send the key. Its media type is dropped, so that it cannot open as
   * a page of this origin.
   */
  async function download({ id, name }: FileInfo): Promise<void> {
    setError(undefined);
    const url = URL.createObjectURL(new Blob([await client.getFile(id)], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href: url, download: name ?? id }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  }

  return (
    <div class="controls files">
      {files.map((file, i) => (
        <button key={i} type="button" class="file" title="Download" onClick={() => download(file).catch(setError)}>
          <FileLabel name={file.name ?? file.mediaType} size={file.bytes} />
        </button>
      ))}
      <ErrorNotice error={error} />
    </div>
  );
}
