import type { JSX, RefObject } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { JsonObject } from "../../schema/json.ts";
import type { RunRequest } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import { DraftFiles } from "../parts/files.tsx";
import { ErrorNotice, Icon, IconButton } from "../parts/ui.tsx";
import { BASE_URL } from "../session.ts";
import type { DraftState, Written } from "./sender.ts";

interface Props extends DraftState {
  box: RefObject<HTMLTextAreaElement | null>;
  agent: AgentInfo;
  /** A message is on its way, and the next must wait for it. */
  sending: boolean;
  /** A run is going, which a message would join. */
  running: boolean;
  /** Resolves with whether the server accepted the message. */
  onSend(written: Written): Promise<boolean>;
  onStop(): void;
  asCurl(): string;
  /** The pickers. */
  children: JSX.Element;
}

export function Composer(props: Props): JSX.Element {
  const { draft, change, send, box, agent, sending, running, onSend, onStop, asCurl, children } = props;
  const [error, setError] = useState<Error>();
  const picker = useRef<HTMLInputElement>(null);
  useEffect(() => box.current?.focus(), []);
  const { text, files, schema } = draft;
  const busy = sending || running;
  const takesFiles = agent.accepts?.includes("files");
  const takesSchema = agent.accepts?.includes("output");
  const isEmpty = text.trim() === "" && files.length === 0;

  function submit(event: Event): void {
    event.preventDefault();
    if (sending || isEmpty) return;
    const isUnreadable = takesSchema && schema?.trim() && !readSchema(schema);
    setError(isUnreadable ? new Error("The schema is not a JSON object.") : undefined);
    if (isUnreadable) return;
    box.current?.focus();
    void send(onSend);
  }

  function attach(event: Event, given: FileList | null | undefined): void {
    if (!given?.length) return;
    event.preventDefault();
    setError(takesFiles ? undefined : new Error(`The agent "${agent.name}" does not accept files.`));
    if (takesFiles) change({ files: [...files, ...given] });
  }

  return (
    <form
      class="composer"
      onSubmit={submit}
      onDragOver={(event) => event.dataTransfer?.types.includes("Files") && event.preventDefault()}
      onDrop={(event) => attach(event, event.dataTransfer?.files)}
    >
      <ErrorNotice error={error} />
      <DraftFiles files={files} onRemove={(i) => change({ files: files.toSpliced(i, 1) })} />
      {takesSchema && schema !== undefined && (
        <textarea
          class="schema"
          aria-label="JSON Schema"
          placeholder="A JSON Schema for the answer"
          value={schema}
          onInput={(event) => change({ schema: event.currentTarget.value })}
        />
      )}
      <textarea
        ref={box}
        aria-label="Message"
        placeholder={running ? `Add to what ${agent.name} is working on` : `Message ${agent.name}`}
        rows={2}
        value={text}
        onInput={(event) => change({ text: event.currentTarget.value })}
        onKeyDown={(event) => isSendKey(event) && submit(event)}
        // Pasted files are ignored if there is text too, because text copied from a document may come with an image of
        // it.
        onPaste={(event) => event.clipboardData?.getData("text") || attach(event, event.clipboardData?.files)}
      />
      {children}
      <div class="controls actions">
        {takesFiles && (
          <>
            <IconButton icon="clip" label="Attach files" onClick={() => picker.current?.click()} />
            <input
              ref={picker}
              type="file"
              multiple
              hidden
              onChange={(event) => {
                attach(event, event.currentTarget.files);
                event.currentTarget.value = "";
              }}
            />
          </>
        )}
        {takesSchema && (
          <IconButton
            icon="braces"
            label="Ask for typed output"
            onClick={() => change({ schema: schema === undefined ? "" : undefined })}
          />
        )}
        {/* Changing `key` closes the popup when a message is sent, since it would cover the answer. */}
        <CopyAsCurl key={busy} command={asCurl} hasFiles={files.length > 0} />
        {busy && (
          <button type="button" class="danger" onClick={onStop}>
            Stop
          </button>
        )}
        <button type="submit" class="primary" disabled={sending || isEmpty}>
          Send
        </button>
      </div>
    </form>
  );
}

export function isSendKey({ key, shiftKey, isComposing }: KeyboardEvent): boolean {
  return key === "Enter" && !shiftKey && !isComposing;
}

export function readSchema(text = ""): JsonObject | undefined {
  try {
    return text.trim().startsWith("{") ? JSON.parse(text.trim()) : undefined;
  } catch {
    return undefined;
  }
}

function CopyAsCurl({ command, hasFiles }: { command(): string; hasFiles: boolean }): JSX.Element {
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

const quote = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

/** The key is left as a variable, since commands get pasted where others can read them. */
export function curl(request: RunRequest, mode: Mode, hasKey: boolean): string {
  return [
    mode === "stream" ? `curl -N ${quote(`${BASE_URL}v1/runs/stream`)}` : `curl ${quote(`${BASE_URL}v1/runs`)}`,
    ...(hasKey ? ['-H "Authorization: Bearer $HOOKLINE_KEY"'] : []),
    `-d ${quote(JSON.stringify(request))}`,
  ].join(" \\\n  ");
}
