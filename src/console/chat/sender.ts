// A message on its way from the box to the thread. All of its state outlives the view, since its request does.

import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { randomKey } from "../../client/client.ts";
import type { ClientMessage, ClientRequest } from "../../client/request.ts";
import type { RunRequest } from "../../schema/requests.ts";
import type { Run } from "../../schema/runs.ts";
import type { MessageItem } from "../entries.ts";
import { describeError, isOutage } from "../errors.ts";
import { isOpen } from "../format.ts";
import { codeOf } from "../load.ts";
import { usePerson, useStored } from "../person.ts";
import { useSession } from "../session.ts";

export interface Written {
  text: string;
  files: File[];
}

interface Draft extends Written {
  /** A JSON Schema for the answer, as typed. Undefined while its box is closed. */
  schema?: string;
  /** What was in the box, until the server has accepted it. */
  unsent?: Written;
}

export interface DraftState {
  draft: Draft;
  change(change: Partial<Draft>): void;
  /** Puts this in the box, ahead of whatever is there. */
  putBack(written: Written): void;
  /** Empties the box while `deliver` works, and puts the message back unless that succeeds. */
  send(deliver: (written: Written) => Promise<boolean>): Promise<void>;
}

const NOTHING: Written = { text: "", files: [] };

function merge(first: Written, second: Written): Written {
  return { text: [first.text, second.text].filter(Boolean).join("\n"), files: [...first.files, ...second.files] };
}

/** Except for its files, a draft survives a reload. A message that was being sent becomes a draft again. */
export function useDraft(threadId: string): DraftState {
  const stored = useStored<Draft>(`draft ${threadId}`, NOTHING);
  const putBack = (written: Written) => change(merge(written, stored.get()));

  function change(changes: Partial<Draft>): void {
    const next = { ...stored.get(), ...changes };
    const { text } = merge(next.unsent ?? NOTHING, next);
    stored.set(next, text || next.schema ? { text, files: [], schema: next.schema } : null);
  }

  async function send(deliver: (written: Written) => Promise<boolean>): Promise<void> {
    const { text, files } = stored.get();
    change({ ...NOTHING, unsent: { text, files } });
    if (!(await deliver({ text, files }))) putBack({ text, files });
    change({ unsent: undefined });
  }

  return { draft: stored.get(), change, putBack, send };
}

/** Where a message is to join a run: after `position` others that joined it. */
interface Place {
  runId: string;
  position: number;
}

export interface Outgoing extends Written {
  request: Pick<RunRequest, "agent" | "mode" | "model" | "output" | "replace">;
  /** Stored messages to send again, in place of a new one. */
  again?: readonly MessageItem[];
  joins?: Place;
}

/** What this tab sent to start a run. The run's record has none of it, or not at first. */
interface Sent {
  text?: string;
  replace?: string;
}

/** A message that has joined a run. */
interface Queued extends Place {
  text: string;
}

interface Outbox {
  /** It has a `runId` once the server has accepted it, and stays until that run is shown. */
  sending?: Outgoing & { controller: AbortController; runId?: string };
  error?: Error;
}

/** A message that the server has not answered. A resend has the same idempotency key, so it cannot run twice. */
interface Unanswered {
  signature: string;
  key: string;
  joins: Place | undefined;
}

export interface Sender {
  sending: Outgoing | undefined;
  queued: Queued[];
  /** Where a new message would join the thread's unfinished run, if it has one. */
  nextPlace: Place | undefined;
  error: Error | undefined;
  sent(run: Run): Sent | undefined;
  /** Resolves with whether the server accepted the message. */
  send(message: Outgoing): Promise<boolean>;
  stop(): void;
}

const NO_ANSWER = "The server did not answer that message. It is safe to send again, and will not run twice.";

/**
 * Sends each message as a background run, which holds no connection, so this page follows it as any other page would.
 * `unread` is the first place that the thread's unfinished run has not read, if it has such a run.
 */
export function useSender(
  threadId: string,
  runs: readonly Run[],
  unread: Place | undefined,
  onChange: () => void,
): Sender {
  const { client } = useSession();
  const person = usePerson();
  const outbox = useStored<Outbox>(`outbox ${threadId}`, {});
  const queue = useStored<Queued[]>(`queue ${threadId}`, []);
  const unanswered = useStored<Unanswered | null>(`unanswered ${threadId}`, null);
  const show = (state: Outbox) => outbox.set(state, null);
  const { sending, error } = outbox.get();

  // A run that was accepted before this view opened is among the runs that it loaded, or else is gone.
  const [earlier] = useState(sending?.runId);
  const runId = sending?.runId;
  const hasArrived = runId !== undefined && (runId === earlier || runs.some(({ id }) => id === runId));
  useLayoutEffect(() => void (hasArrived && show({})), [hasArrived]);
  useEffect(() => void ((runId || error) && onChange()), [runId, error]);

  const queued = queue.get().filter(({ runId, position }) => runId === unread?.runId && position >= unread.position);
  const hasRead = queued.length < queue.get().length;
  useEffect(() => void (hasRead && queue.set(queued, queued.length > 0 && queued)), [hasRead]);

  const lastQueued = queued.at(-1);
  const nextPlace = lastQueued ? { runId: lastQueued.runId, position: lastQueued.position + 1 } : unread;

  function attemptFor({ text, files, request, again, joins }: Outgoing): Unanswered {
    const signature = JSON.stringify([text, files.map(({ name, size }) => [name, size]), request, again]);
    const last = unanswered.get();
    const attempt = last?.signature === signature ? last : { signature, key: randomKey(), joins };
    unanswered.set(attempt);
    return attempt;
  }

  async function withFiles({ role, text, files }: MessageItem): Promise<ClientMessage> {
    const blobs = files?.map(async ({ id, name, mediaType: type }) => {
      const bytes = [await client.getFile(id)];
      return name === null ? new Blob(bytes, { type }) : new File(bytes, name, { type });
    });
    return { role, content: text, files: blobs && (await Promise.all(blobs)) };
  }

  async function inputOf({ text, files, again }: Outgoing): Promise<ClientRequest["input"]> {
    if (again) return Promise.all(again.map(withFiles));
    return files.length > 0 ? [{ role: "user", content: text, files }] : text;
  }

  async function send(message: Outgoing): Promise<boolean> {
    const { text, request } = message;
    const controller = new AbortController();
    const { signal } = controller;
    show({ sending: { ...message, controller } });
    const { key, joins } = attemptFor(message);
    try {
      const body = { ...request, input: await inputOf(message), threadId, background: true };
      const { id, replacedBy } = await client
        .run({ ...body, ifBusy: joins && "join" }, { signal, idempotencyKey: key })
        // A repeat is answered with the first run, which may since have failed or been replaced.
        .catch((thrown) => thrown.run ?? Promise.reject(thrown));
      unanswered.set(null);
      const asked: Sent = { replace: request.replace };
      if (joins && id === joins.runId) queue.set([...queue.get(), { ...joins, text: summarise(message) }]);
      else person.write(`sent ${id}`, { ...asked, text }, asked);
      show(replacedBy ? {} : { sending: { ...message, controller, runId: id } });
      return true;
    } catch (thrown) {
      if (signal.aborted) return false;
      if (!isOutage(thrown as Error)) unanswered.set(null);
      const names = (message.again?.at(-1)?.files ?? message.files).map(({ name }) => name);
      const why = codeOf(thrown) === "connection_error" ? NO_ANSWER : describeError(thrown as Error, names);
      show({ error: new Error(why) });
      return false;
    }
  }

  /** Aborting the request stops a message that the hooks are still checking. If it already has a run, that is cancelled. */
  async function stop(): Promise<void> {
    sending?.controller.abort();
    show({});
    try {
      const [latest] = (await client.listRuns({ threadId, limit: 1 })).data;
      if (latest && isOpen(latest)) await client.cancel(latest.id);
      unanswered.set(null);
      onChange();
    } catch (thrown) {
      show({ error: new Error(`Stop did not get through. ${describeError(thrown as Error)}`) });
    }
  }

  const sent = ({ id }: Run) => person.read<Sent>(`sent ${id}`);
  return { sending: hasArrived ? undefined : sending, queued, nextPlace, error, sent, send, stop };
}

function summarise({ text, files }: Written): string {
  return [text, ...files.map(({ name }) => name)].filter(Boolean).join("\n");
}
