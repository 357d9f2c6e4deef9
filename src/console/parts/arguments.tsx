// The arguments of a call that waits: how they are shown, edited and read back.

import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import type { HooklineError } from "../../client/http.ts";
import { visible } from "../../client/visible.ts";
import type { Json } from "../../schema/json.ts";
import type { Mistake } from "../../util/mistakes.ts";
import { Icon } from "./ui.tsx";

interface Props {
  shown: string;
  /** The text in the editor, while that is open. */
  edit: string | false;
  /** The call was settled without the edit. */
  isUnused: boolean;
  /** Left out if they can no longer be edited, or not by this person. */
  onEdit?(text: string | false): void;
}

export function Arguments({ shown, edit, isUnused, onEdit }: Props): JSX.Element {
  const box = useRef<HTMLTextAreaElement>(null);
  const isOpen = edit !== false;

  function toggle({ detail }: MouseEvent): void {
    if (detail > 1) return;
    onEdit?.(!isOpen && shown);
    // The editor is drawn before the next frame.
    requestAnimationFrame(() => box.current?.focus());
  }

  return (
    <div class="arguments">
      <div class="spread">
        <span class={isUnused ? "label late" : "label"}>{isUnused ? "Your edit was not applied" : "Arguments"}</span>
        {onEdit && (
          <button type="button" class="quiet" onClick={toggle}>
            <Icon name={isOpen ? "close" : "edit"} /> {isOpen ? "Discard the edit" : "Edit arguments"}
          </button>
        )}
      </div>
      {isOpen ? (
        <textarea
          ref={box}
          aria-label="Arguments"
          autocapitalize="off"
          spellcheck={false}
          rows={shown.split("\n").length}
          readOnly={!onEdit}
          value={edit}
          onInput={(event) => onEdit?.(event.currentTarget.value)}
        />
      ) : (
        <pre>{shown}</pre>
      )}
    </div>
  );
}

/** Parses an edit. It throws rather than give a value other than the one that was typed. */
export function readArguments(text: string): Json {
  let value: Json;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new Error(`The arguments are not valid JSON. ${(error as Error).message}`);
  }
  for (const [token] of text.matchAll(/"(?:[^"\\]|\\.)*"|\d[\d.e+-]*/gi)) {
    const read = Number(token);
    if (read === Infinity || (/^\d+$/.test(token) && String(read) !== token))
      throw new Error(`The number ${token} is too large to send exactly.`);
  }
  return value;
}

/** Words the server's refusal of an edit, with each argument under its own name. Any other error gives nothing. */
export function refusedArguments(error: Error): Error | undefined {
  const { fields } = ((error as HooklineError).details ?? {}) as { fields?: Mistake[] };
  if (!fields?.every(({ path }) => path.startsWith("input"))) return undefined;
  const mistakes = fields.map(({ path, message }) =>
    [path.replace(/^input\.?/, ""), message].filter(Boolean).join(": "),
  );
  return new Error(visible(`The edit was refused, and the call still waits. ${mistakes.join("; ")}`));
}
