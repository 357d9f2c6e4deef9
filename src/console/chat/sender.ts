import { useRef, useState } from "preact/hooks";
import { randomKey } from "../../client/client.ts";
import type { ClientMessage, ClientRequest } from "../../client/request.ts";
import type { MessageItem } from "../entries.ts";
import { isOpen } from "../format.ts";
import { codeOf } from "../load.ts";
import { useSession } from "../session.ts";
import { recall, remember } from "../storage.ts";

export interface Sending {
  text: string;
  replace: string | undefined;
  /** Once the server has taken it. */
  runId?: string;
}

export interface Sender {
  /** Until the caller has shown its run, and calls `clear`. */
  sending: Sending | undefined;
  error: Error | undefined;
  /** Says whether the server took the message. */
  send(text: string, request: Omit<ClientRequest, "input">, input: Input): Promise<boolean>;
  stop(): void;
  clear(): void;
}

/** A new message, or stored ones that are to be sent again. */
type Input = ClientRequest["input"] | { again: readonly MessageItem[] };

/**
 * Every run is a background one. So it holds no connection, and the page that sent it follows it as any other does.
 * A message keeps its idempotency key until the server has answered, so sending it again cannot start a second run.
 */
export function useSender(threadId: string, onChange: () => void): Sender {
  const { client } = useSession();
  const [sending, setSending] = useState<Sending>();
  const [error, setError] = useState<Error>();
  const request = useRef<AbortController | undefined>(undefined);
  const unanswered = `unanswered ${threadId}`;

  function keyFor(message: unknown): string {
    const signature = JSON.stringify(message, (_, value) => (value instanceof File ? [value.name, value.size] : value));
    const last = recall<{ signature: string; key: string }>(unanswered);
    const key = last?.signature === signature ? last.key : randomKey();
    remember(unanswered, { signature, key });
    return key;
  }

  async function withFiles({ role, text, files }: MessageItem): Promise<ClientMessage> {
    const blobs = files?.map(async ({ id, name, mediaType: type }) => {
      const bytes = [await client.getFile(id)];
      return name === null ? new Blob(bytes, { type }) : new File(bytes, name, { type });
    });
    return { role, content: text, files: blobs && (await Promise.all(blobs)) };
  }

  async function send(text: string, rest: Omit<ClientRequest, "input">, given: Input): Promise<boolean> {
    request.current = new AbortController();
    const { signal } = request.current;
    setError(undefined);
    setSending({ text, replace: rest.replace });
    try {
      const options = { signal, idempotencyKey: keyFor([rest, given]) };
      const input =
        typeof given === "object" && "again" in given ? await Promise.all(given.again.map(withFiles)) : given;
      const { id, replacedBy } = await client
        .run({ ...rest, input, threadId, background: true }, options)
        // A repeat is answered with the first run, which may since have failed or been replaced.
        .catch((thrown) => thrown.run ?? Promise.reject(thrown));
      remember(unanswered, undefined);
      setSending(replacedBy ? undefined : { text, replace: rest.replace, runId: id });
      return true;
    } catch (thrown) {
      setSending(undefined);
      if (!signal.aborted) setError(codeOf(thrown) === "connection_error" ? new Error(NO_ANSWER) : (thrown as Error));
      return false;
    } finally {
      onChange();
    }
  }

  /** Dropping the request stops a message that the hooks are still looking at. One that got through has a run. */
  async function stop(): Promise<void> {
    request.current?.abort();
    setSending(undefined);
    setError(undefined);
    const [latest] = (await client.listRuns({ threadId, limit: 1 })).data;
    if (latest && isOpen(latest)) await client.cancel(latest.id);
    remember(unanswered, undefined);
    onChange();
  }

  return {
    sending,
    error,
    send,
    stop: () => void stop().catch(({ message }: Error) => setError(new Error(`Stop did not get through: ${message}`))),
    clear: () => setSending(undefined),
  };
}

const NO_ANSWER = "The server did not answer that message. It is safe to send again, and will not run twice.";
