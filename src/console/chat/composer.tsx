import type { JSX, RefObject } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { JsonObject } from "../../schema/json.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { FileLabel } from "../parts/files.tsx";
import { IconButton } from "../parts/icon.tsx";
import { Problem } from "../parts/states.tsx";
import { CopyAsCurl } from "./copy.tsx";
import type { Drafting } from "./draft.ts";

interface Props extends Drafting {
  box: RefObject<HTMLTextAreaElement | null>;
  agent: AgentInfo;
  busy: boolean;
  /** Says whether the message was taken. */
  onSend(): Promise<boolean>;
  onStop(): void;
  asCurl(): string;
  /** The pickers. */
  children: JSX.Element;
}

export function Composer(props: Props): JSX.Element {
  const { draft, change, send, box, agent, busy, onSend, onStop, asCurl, children } = props;
  const [error, setError] = useState<Error>();
  const picker = useRef<HTMLInputElement>(null);
  useEffect(() => box.current?.focus(), []);
  const { text, files, schema } = draft;
  const takesFiles = agent.accepts?.includes("files");
  const takesSchema = agent.accepts?.includes("output");
  const isEmpty = text.trim() === "" && files.length === 0;

  function submit(event: Event): void {
    event.preventDefault();
    if (busy || isEmpty) return;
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
      <Problem error={error} />
      {files.length > 0 && (
        <div class="controls">
          {files.map((file, i) => (
            <span key={i} class="file">
              <FileLabel name={file.name} size={file.size} />
              <IconButton
                icon="close"
                label={`Remove ${file.name}`}
                onClick={() => change({ files: files.toSpliced(i, 1) })}
              />
            </span>
          ))}
        </div>
      )}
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
        placeholder={`Message ${agent.name}`}
        rows={2}
        value={text}
        onInput={(event) => change({ text: event.currentTarget.value })}
        onKeyDown={(event) => isSendKey(event) && submit(event)}
        // Text that is copied from a document may come with a picture of itself.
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
        {/* The key closes it when a message is sent, since it lies over the answer. */}
        <CopyAsCurl key={busy} command={asCurl} hasFiles={files.length > 0} />
        {busy && (
          <button type="button" class="danger" onClick={onStop}>
            Stop
          </button>
        )}
        <button type="submit" class="primary" disabled={busy || isEmpty}>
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
