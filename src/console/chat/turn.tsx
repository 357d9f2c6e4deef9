import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Run } from "../../schema/runs.ts";
import { type MessageItem, splitItems } from "../entries.ts";
import { duration, elapsed, isOpen, tokens } from "../format.ts";
import { useLiveRun } from "../live-run.ts";
import { useApprovalCards } from "../parts/approval.tsx";
import { RunNotices, RunStatus } from "../parts/outcome.tsx";
import { RunInput, RunReply, Text } from "../parts/transcript.tsx";
import { Icon } from "../parts/ui.tsx";
import { href } from "../route.ts";
import { isSendKey } from "./composer.tsx";

interface Props {
  initial: Run;
  /** Stands in for the input until it has been stored. */
  typed: string | undefined;
  /** How many turns follow it. */
  later: number;
  busy: boolean;
  /**
   * True while a replacement for this turn is being sent. The turn stays mounted, in case the replacement is refused.
   */
  hidden: boolean;
  onOpen(open: boolean): void;
  onEditCancelled(): void;
  /** Replaces this turn with one that has these messages. */
  onResend(messages: readonly MessageItem[]): void;
}

export function Turn(props: Props): JSX.Element {
  const { initial, typed, later, busy, hidden, onOpen, onResend } = props;
  const live = useLiveRun(initial, false);
  const { run } = live;
  const cards = useApprovalCards(live);
  const { input } = useMemo(() => splitItems(run.items), [run.items]);
  const [editing, setEditing] = useState(false);
  const open = isOpen(run);
  useLayoutEffect(() => void (later === 0 && onOpen(open)), [later, open]);
  const question = input.at(-1);

  return (
    <article class="turn" hidden={hidden}>
      <RunInput messages={editing ? input.slice(0, -1) : input} />
      {editing && question && (
        <Editor
          text={question.text}
          later={later}
          busy={busy}
          onSave={(text) => onResend(input.with(-1, { ...question, text }))}
          onCancel={() => {
            setEditing(false);
            props.onEditCancelled();
          }}
        />
      )}
      {!question && typed && <Text kind="user" text={typed} />}
      <RunReply live={live} cards={cards} />
      <RunNotices live={live} />
      <footer class="controls muted">
        <RunStatus run={run} stale={live.error} />
        {!open && <span class="wide-only">{duration(elapsed(run))}</span>}
        {!open && <span class="wide-only">{tokens(run.usage)}</span>}
        <a href={href("runs", run.id)}>Inspect run</a>
        {question && !editing && (
          <button type="button" class="quiet" disabled={busy} onClick={() => setEditing(true)}>
            <Icon name="edit" /> Edit
          </button>
        )}
        {question && !editing && later === 0 && (
          <button type="button" class="quiet" disabled={busy} onClick={() => onResend(input)}>
            <Icon name="again" /> Regenerate
          </button>
        )}
      </footer>
    </article>
  );
}

interface EditorProps extends Pick<Props, "later" | "busy"> {
  text: string;
  onSave(text: string): void;
  onCancel(): void;
}

function Editor({ text: original, later, busy, onSave, onCancel }: EditorProps): JSX.Element {
  const [text, setText] = useState(original);
  const box = useRef<HTMLTextAreaElement>(null);
  useEffect(() => box.current?.focus(), []);
  const ready = !busy && text.trim() !== "";

  function save(event: Event): void {
    event.preventDefault();
    if (ready) onSave(text);
  }

  return (
    <form class="stack editor" onSubmit={save}>
      <textarea
        ref={box}
        aria-label="Edited text"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={(event) => (event.key === "Escape" ? onCancel() : isSendKey(event) && save(event))}
      />
      <div class="controls">
        <span class="small muted">Replaces this turn{later > 0 && `, and the ${later} after it`}.</span>
        <button type="button" onClick={onCancel}>
          Cancel
        </button>
        <button type="submit" class="primary" disabled={!ready}>
          Save
        </button>
      </div>
    </form>
  );
}
