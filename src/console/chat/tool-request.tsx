import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { HooklineError } from "../../client/http.ts";
import { exactJson, visible } from "../../client/visible.ts";
import type { ToolRequest } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { LiveRun } from "../live-run.ts";
import { readArguments } from "../parts/arguments.tsx";
import { ConfirmButton, ErrorNotice } from "../parts/ui.tsx";
import { useSession } from "../session.ts";

/** A call that waits for the client to run it, and a form to answer it by hand. */
export function ToolRequestCard({ request, live }: { request: ToolRequest; live: LiveRun }): JSX.Element {
  const { client } = useSession();
  const [text, setText] = useState("");
  const [isSent, setIsSent] = useState(false);
  const [error, setError] = useState<Error>();
  const { callId, name, input } = request;
  const disabled = isSent || text.trim() === "";

  // The request is left open until the run stops, since leaving it would cancel a run that another client started.
  function send(event: SubmitEvent): void {
    event.preventDefault();
    const isError = (event.submitter as HTMLButtonElement).value === "error";
    const result = isError ? { callId, error: text } : { callId, output: readResult(text) };
    setIsSent(true);
    setError(undefined);
    client.sendResults(live.run.id, [result]).then(live.reload, (thrown: HooklineError) => {
      // If the run came with the error, the result was taken, and it was the run that failed.
      if (thrown.run) return;
      setIsSent(false);
      setError(thrown);
    });
  }

  return (
    <section class="card tool-request" aria-label={`Result for ${name}`}>
      <header class="spread">
        <h2 class="text">
          <code>{visible(name)}</code> waits for its client
        </h2>
      </header>
      <form class="stack" onSubmit={send}>
        <pre>{exactJson(input, 2)}</pre>
        <textarea
          aria-label="Result"
          placeholder="Answer in its place"
          readOnly={isSent}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <div class="controls">
          <span class="small muted">JSON if it parses exactly, and otherwise text.</span>
          <ConfirmButton class="danger" value="error" disabled={disabled}>
            Send as an error
          </ConfirmButton>
          <ConfirmButton class="primary" disabled={disabled}>
            Send result
          </ConfirmButton>
        </div>
        <ErrorNotice error={error} />
      </form>
    </section>
  );
}

/** JSON whose numbers would be rounded goes as text, so that a long id keeps its digits. */
function readResult(text: string): Json {
  try {
    return readArguments(text);
  } catch {
    return text;
  }
}
