import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Json } from "../../schema/json.ts";
import type { Run } from "../../schema/runs.ts";
import { type Entry, splitItems, type ToolEntry } from "../entries.ts";
import type { LiveRun } from "../live-run.ts";
import { ApprovalCard } from "./approval.tsx";
import { Icon } from "./icon.tsx";
import { Notice, Problem, Status } from "./states.tsx";

/** About 2,000 characters, up to a line's end if there is one near, and failing that a word's. */
const PIECE = /[\s\S]{1,2000}[^\n]{0,4000}\S{0,200}\s?/gu;

/** What went into a run and what came of it. `typed` stands in for the input until it has been stored. */
export function Transcript({ live: { run, log }, typed }: { live: LiveRun; typed?: string }): JSX.Element {
  const { input, reply } = useMemo(() => splitItems(run.items), [run.items]);
  const entries = [...(log?.entries ?? reply)];
  const rewritten = useMemo(() => {
    const said = [...reply.values()].map((entry) => (entry.kind === "text" ? entry.text : "")).join("");
    return run.status === "completed" && !said.endsWith(run.output);
  }, [run]);
  return (
    <>
      {input.map(({ id, role, text }) => (
        <Text key={id} kind={role === "user" ? "user" : "reply"} text={text} />
      ))}
      {input.length === 0 && typed && <Text kind="user" text={typed} />}
      {entries.map(([key, entry]) => (
        <EntryView key={key} entry={entry} run={run} />
      ))}
      {rewritten && (
        <div class="aside">
          <span class="label">Output, as a hook left it</span>
          <Text kind="reply" text={run.output} />
        </div>
      )}
    </>
  );
}

/** Whatever about a run calls for attention: its failure, its approvals, or losing touch with it. */
export function Attention({ live: { run, error, reload } }: { live: LiveRun }): JSX.Element {
  return (
    <>
      {run.error && (
        <Notice tone="bad">
          <strong>{run.error.label}</strong>
          {run.error.hook && (
            <>
              {" in hook "}
              <code>{run.error.hook}</code>
            </>
          )}
          <p class="text">{run.error.message.replace(`${run.error.label}: `, "")}</p>
        </Notice>
      )}
      {run.approvals.map((approval) => (
        <ApprovalCard key={approval.approvalId} runId={run.id} approval={approval} onSettled={reload} />
      ))}
      <Problem error={error} onRetry={reload} />
    </>
  );
}

/** In pieces, so that the browser lays out again only the last of a long text that is still growing. */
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

function EntryView({ entry, run }: { entry: Entry; run: Run }): JSX.Element {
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
    case "notice":
      return <Notice tone="warn">{entry.text}</Notice>;
    case "custom":
      return (
        <p class="custom clip muted">
          <code>{entry.name}</code> <code>{JSON.stringify(entry.data)}</code>
        </p>
      );
    case "tool":
      return <Tool entry={entry} pending={{ running: "running", paused: "waiting" }[run.status as string]} />;
  }
}

function Tool({ entry, pending = "no result" }: { entry: ToolEntry; pending: string | undefined }): JSX.Element {
  const [open, setOpen] = useState(false);
  const [input, output] = useMemo(() => [entry.input, entry.output].map(preview), [entry]);
  return (
    <details class="tool" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name="chevron" />
        <code class="name">{entry.name}</code>
        <code class="clip muted">{input}</code>
        <Status value={entry.status ?? pending} />
        {output && !open && <code class="clip muted result">→ {output}</code>}
      </summary>
      {open && (
        <div class="stack">
          <Value label="Input" value={entry.input} />
          <Value label="Output" value={entry.output} />
        </div>
      )}
    </details>
  );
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
