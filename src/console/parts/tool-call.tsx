import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { exactJson, visible } from "../../client/visible.ts";
import type { Json } from "../../schema/json.ts";
import type { RunSummary } from "../../schema/runs.ts";
import type { ToolEntry } from "../entries.ts";
import { Icon } from "./icon.tsx";
import { Status } from "./states.tsx";

export function ToolCall({ entry, run }: { entry: ToolEntry; run: RunSummary }): JSX.Element {
  const [open, setOpen] = useState(false);
  const [input, output] = useMemo(() => [entry.input, entry.output].map(preview), [entry]);
  return (
    <details class="tool" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name="chevron" />
        <code class="name">{entry.name}</code>
        <code class="clip muted">{input && visible(input)}</code>
        <Status value={entry.status ?? withoutResult(entry, run)} />
        {output && !open && <code class="clip muted result">→ {output}</code>}
      </summary>
      {open && (
        <div class="stack">
          <Value label="Input" value={entry.input === undefined ? undefined : exactJson(entry.input, 2)} />
          <Value label="Output" value={entry.output} />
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

export function Value({ label, value }: { label: string; value: Json | undefined }): JSX.Element | null {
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
