import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./icon.tsx";

interface Props {
  busy: boolean;
  /** Says whether the message was taken. If not, it is put back in the box. */
  onSend(text: string): Promise<boolean>;
  onStop(): void;
  asCurl(text: string): string;
}

export function Composer({ busy, onSend, onStop, asCurl }: Props): JSX.Element {
  const [draft, setDraft] = useState("");
  const [lastSent, setLastSent] = useState("hello");
  const [copied, setCopied] = useState<{ command: string; done: boolean }>();
  const box = useRef<HTMLTextAreaElement>(null);
  useEffect(() => box.current?.focus(), []);

  async function send(event: Event): Promise<void> {
    event.preventDefault();
    if (busy || draft.trim() === "") return;
    setDraft("");
    setLastSent(draft);
    setCopied(undefined);
    box.current?.focus();
    if (!(await onSend(draft))) setDraft((newer) => newer || draft);
  }

  async function copy(): Promise<void> {
    const command = asCurl(draft || lastSent);
    try {
      await navigator.clipboard.writeText(command);
      setCopied({ command, done: true });
    } catch {
      // A page served over plain HTTP has no clipboard, but the command can still be selected.
      setCopied({ command, done: false });
    }
  }

  return (
    <form class="composer" onSubmit={send}>
      {copied && (
        <div class="curl">
          <div class="spread">
            <span class="label" role="status">
              {copied.done ? "Copied" : "Select and copy"}
            </span>
            <button type="button" class="quiet" onClick={() => setCopied(undefined)}>
              Close
            </button>
          </div>
          <pre>{copied.command}</pre>
        </div>
      )}
      <textarea
        ref={box}
        aria-label="Message"
        placeholder="Message"
        rows={2}
        value={draft}
        onInput={(event) => setDraft(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event)}
      />
      <div class="spread">
        <button type="button" class="quiet" onClick={copy}>
          <Icon name="copy" /> Copy as curl
        </button>
        <div class="controls">
          {busy && (
            <button type="button" class="danger" onClick={onStop}>
              Stop
            </button>
          )}
          <button type="submit" class="primary" disabled={busy || draft.trim() === ""}>
            Send
          </button>
        </div>
      </div>
    </form>
  );
}
