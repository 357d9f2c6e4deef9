import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { Icon } from "../parts/icon.tsx";

export function CopyAsCurl({ command, hasFiles }: { command(): string; hasFiles: boolean }): JSX.Element {
  const [copied, setCopied] = useState<{ text: string; done: boolean }>();

  async function copy(): Promise<void> {
    const text = command();
    try {
      await navigator.clipboard.writeText(text);
      setCopied({ text, done: true });
    } catch {
      // A page served over plain HTTP has no clipboard, but the command can still be selected.
      setCopied({ text, done: false });
    }
  }

  return (
    <>
      <button type="button" class="quiet copy" aria-label="Copy as curl" onClick={copy}>
        <Icon name="copy" /> <span class="wide-only">Copy as curl</span>
      </button>
      {copied && (
        <div class="card curl">
          <div class="spread">
            <span class="label" role="status">
              {copied.done ? "Copied" : "Select and copy"}
              {hasFiles && ", without the files"}
            </span>
            <button type="button" class="quiet" onClick={() => setCopied(undefined)}>
              Close
            </button>
          </div>
          <pre>{copied.text}</pre>
        </div>
      )}
    </>
  );
}
