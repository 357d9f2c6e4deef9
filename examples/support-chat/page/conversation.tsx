import { convertFileListToFileUIParts, type FileUIPart } from "ai";
import { type FormEvent, useState } from "react";
import { Parts } from "./parts.tsx";
import { explain, session } from "./session.ts";
import { callsIn, type Message, useKeptChat } from "./use-kept-chat.ts";

const order = session?.user === "customer-1" ? "A-1001" : "B-2002";

/** The demo model calls a tool that a message names, with the values that it labels. A real model needs no such help. */
const SUGGESTIONS = [
  `Please send my receipt. Order: ${order}, email: me@example.com`,
  `I would like a refund. Order: ${order}, reason: it arrived broken`,
  `Could I have a discount? Order: ${order}, percent: 10`,
];

interface Draft {
  text: string;
  files: FileUIPart[];
  /** The message that is being edited. */
  messageId?: string;
}

const EMPTY: Draft = { text: "", files: [] };

const draftOf = ({ id, parts }: Message): Draft => ({
  text: parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n"),
  files: parts.filter((part) => part.type === "file"),
  messageId: id,
});

export function Conversation({ id, onChange }: { id: string; onChange: () => void }) {
  const { messages, status, error, isLoaded, isReconnecting, sendMessage, regenerate, stop } = useKeptChat(
    id,
    onChange,
  );
  const [draft, setDraft] = useState(EMPTY);
  const isBusy = status === "submitted" || status === "streaming" || isReconnecting;
  const canSend = isLoaded && !isBusy && (draft.text.trim() !== "" || draft.files.length > 0);

  const decided = new Set(callsIn(messages, "outcome").map(({ runId }) => runId));
  // To regenerate would ask for a refund a second time, or take its outcome away.
  const last = messages.slice(-1);
  const canRegenerate = !isBusy && callsIn(last, "pending").length + callsIn(last, "outcome").length === 0;

  function submit(event: FormEvent) {
    event.preventDefault();
    if (!canSend) return;
    void sendMessage(draft);
    setDraft(EMPTY);
  }

  async function attach(input: HTMLInputElement) {
    const added = await convertFileListToFileUIParts(input.files ?? undefined);
    input.value = "";
    setDraft((draft) => ({ ...draft, files: [...draft.files, ...added] }));
  }

  return (
    <main className="conversation">
      <div className="scroller">
        <div role="log" aria-busy={isBusy || !isLoaded}>
          {isLoaded &&
            messages.length === 0 &&
            SUGGESTIONS.map((text) => (
              <button type="button" className="suggestion" key={text} onClick={() => sendMessage({ text })}>
                {text}
              </button>
            ))}
          {messages.map((message) => (
            <article key={message.id} className={message.role}>
              <Parts message={message} isLast={message === messages.at(-1)} decided={decided} />
              {!isBusy && message.role === "user" && (
                <button type="button" className="quiet" onClick={() => setDraft(draftOf(message))}>
                  Edit
                </button>
              )}
              {canRegenerate && message.role === "assistant" && message === messages.at(-1) && (
                <button type="button" className="quiet" onClick={() => regenerate()}>
                  Regenerate
                </button>
              )}
            </article>
          ))}
          {isReconnecting && error && <p className="note">Reconnecting…</p>}
          {error && !isReconnecting && !messages.at(-1)?.parts.some(({ type }) => type === "data-hookline-error") && (
            <p role="alert">{explain(error)}</p>
          )}
        </div>
      </div>

      <form onSubmit={submit}>
        {(draft.messageId || draft.files.length > 0) && (
          <p className="note">
            {draft.messageId && "Editing. What came after this message will be replaced. "}
            {draft.files.map(({ filename }) => filename).join(", ")}{" "}
            <button type="button" className="quiet" onClick={() => setDraft(EMPTY)}>
              Discard
            </button>
          </p>
        )}
        <label className="button">
          Attach
          <input type="file" multiple onChange={({ target }) => attach(target)} />
        </label>
        <input
          aria-label="Message"
          placeholder="How can we help?"
          value={draft.text}
          onChange={({ target }) => setDraft({ ...draft, text: target.value })}
        />
        {isBusy ? (
          <button type="button" key="stop" onClick={stop}>
            Stop
          </button>
        ) : (
          <button type="submit" className="primary" disabled={!canSend}>
            Send
          </button>
        )}
      </form>
    </main>
  );
}
