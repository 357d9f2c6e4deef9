import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import type { Run } from "../../schema/runs.ts";
import { type Entry, type MessageItem, splitItems } from "../entries.ts";
import type { LiveRun } from "../live-run.ts";
import { StoredFiles } from "./files.tsx";
import { Decided } from "./outcome.tsx";
import { Text } from "./text.tsx";
import { ToolCall, Value } from "./tool-call.tsx";

/** What went into a run. */
export function Input({ messages }: { messages: readonly MessageItem[] }): JSX.Element {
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

/** What came of a run. Each of `cards` follows the call whose id it has. */
export function Reply({ live, cards }: { live: LiveRun; cards?: ReadonlyMap<string, JSX.Element> }): JSX.Element {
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
    const decision = run.decisions.find(({ callId }) => callId === key);
    const decided = decision && (
      <p key={decision.approvalId} class="small muted">
        <Decided record={decision} />
      </p>
    );
    return [<EntryView key={key} entry={entry} run={run} />, cards?.get(key) ?? decided];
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
