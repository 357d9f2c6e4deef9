import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Client } from "../../client/client.ts";
import type { HooklineError } from "../../client/http.ts";
import { exactJson, visible } from "../../client/visible.ts";
import type { Approval } from "../../schema/events.ts";
import type { Decision } from "../../schema/requests.ts";
import type { DecisionRecord, RunSummary } from "../../schema/runs.ts";
import { sleep } from "../../util/async.ts";
import { isOpen } from "../format.ts";
import type { LiveRun } from "../live-run.ts";
import { isMissing, useLoad } from "../load.ts";
import { usePerson } from "../person.ts";
import { isMisclick } from "../pointer.ts";
import { type Session, useSession } from "../session.ts";
import { Arguments, readArguments, refusedArguments } from "./arguments.tsx";
import { Decided, RunStatus } from "./outcome.tsx";
import { ErrorNotice, Icon, Notice } from "./ui.tsx";

interface Props {
  approval: Approval;
  run: RunSummary;
  /** Why `run` is no longer up to date. */
  error: Error | undefined;
  reload(): void;
  aside?: ComponentChildren;
}

type Choice = Decision["decision"];

/** A run's cards, by call. A call that the run did not wait for has one too, though it waits in a run of its own. */
export function useApprovalCards({ run, error, reload }: LiveRun): Map<string, JSX.Element> {
  const cards = new Map<string, JSX.Element>();
  for (const { approval } of useSeenApprovals([run])) {
    const card = <ApprovalCard key={approval.approvalId} approval={approval} run={run} error={error} reload={reload} />;
    cards.set(approval.callId, card);
  }
  for (const item of run.items) {
    if (item.type !== "tool_result" || !item.pendingRunId) continue;
    cards.set(item.callId, <DeferredCards key={item.pendingRunId} runId={item.pendingRunId} />);
  }
  return cards;
}

const DEFERRED_POLL_MS = 3000;

function DeferredCards({ runId }: { runId: string }): JSX.Element {
  const { client } = useSession();
  const { value, error, reload } = useLoad((signal) => client.getRun(runId, { signal }), runId, {
    everyMs: DEFERRED_POLL_MS,
    isFinal: (run) => !isOpen(run),
  });
  return (
    <>
      {useSeenApprovals(value ? [value] : []).map(({ approval, run }) => (
        <ApprovalCard key={approval.approvalId} approval={approval} run={value ?? run} error={error} reload={reload} />
      ))}
    </>
  );
}

/** A decided card keeps its size, with the outcome in place of the buttons, so that the cards below it do not move. */
export function ApprovalCard(props: Props): JSX.Element {
  const { approval, run, error, reload, aside } = props;
  const { approvalId, rememberAs } = approval;
  const session = useSession();
  const person = usePerson();
  const draftName = `arguments ${approvalId}`;
  const [edit, setEdit] = useState(person.read<string | false>(draftName) ?? false);
  const [reason, setReason] = useState("");
  const [remember, setRemember] = useState(false);
  const [sent, setSent] = useState<Choice>();
  /** What had become of the approval, if the server said that this card's decision came too late. */
  const [missed, setMissed] = useState<string>();
  const [sendError, setSendError] = useState<Error>();
  const body = useRef<HTMLDivElement>(null);
  const outcome = useRef<HTMLDivElement>(null);
  const waits = !isMissing(error) && run.approvals.some((one) => one.approvalId === approvalId);
  const allowed = mayDecide(session, run, approval);
  const asks = waits && !sent;
  const shown = useMemo(() => exactJson(approval.input, 2), [approvalId]);
  const isEdited = edit !== false && edit !== shown;
  const record = run.decisions.find((one) => one.approvalId === approvalId);
  const wasDecidedByOther = record && (record.decision !== sent || record.by !== session.me.user);
  const late = sent && (missed || wasDecidedByOther) ? sent : undefined;
  /** Whether an approval from this card has counted, or still may. The edit and `remember` stand or fall with it. */
  const stands = asks || (sent === "approve" && !late);

  // An edit outlasts a look at another view, but is not written to the browser's storage.
  useLayoutEffect(() => person.write(draftName, asks && edit, null), [asks, edit]);

  // Focus moves to the outcome and never to the next card, where a second Enter would decide a call that nobody read.
  useLayoutEffect(() => {
    if (!asks && (sent || body.current?.contains(document.activeElement))) {
      outcome.current?.focus({ preventScroll: true });
    }
  }, [asks]);

  useLayoutEffect(() => {
    if (!sendError) return;
    body.current?.querySelector("textarea")?.focus({ preventScroll: true });
    body.current?.lastElementChild?.scrollIntoView({ block: "nearest" });
  }, [sendError]);

  async function send(choice: Choice): Promise<void> {
    const decision: Decision =
      choice === "deny"
        ? { decision: choice, reason: reason.trim() || undefined }
        : { decision: choice, input: isEdited ? readArguments(edit) : undefined, remember: remember || undefined };
    setSent(choice);
    setSendError(undefined);
    setMissed(await decide(session.client, run.id, approvalId, decision));
    reload();
  }

  function fail(thrown: Error): void {
    setSent(undefined);
    setSendError(refusedArguments(thrown) ?? thrown);
  }

  // Enter in the box clicks Deny, so every way to decide comes through here.
  const onClick = (choice: Choice) => (click: MouseEvent) => {
    click.preventDefault();
    if (isMisclick(click, ".approval"))
      fail(new Error("This call moved under the pointer. Read it, then click again."));
    else if (click.detail < 2) send(choice).catch(fail);
  };

  function onEdit(text: string | false): void {
    setEdit(text);
    if (text === false) setSendError(undefined);
  }

  return (
    <section class="card approval" data-waits={waits} aria-label={`Approval for ${approval.name}`}>
      <header>
        <h2 class="text">
          <Icon name="approvals" /> <code>{visible(approval.name)}</code> {waits ? "needs" : "needed"} approval
        </h2>
        {aside && <div class="controls muted">{aside}</div>}
      </header>
      <div ref={body} class="stack">
        <p class="text">{visible(approval.reason)}</p>
        {run.parentRunId && (
          <p class="small muted">The conversation did not wait for this call, and is told its outcome afterwards.</p>
        )}
        <Arguments
          shown={shown}
          edit={edit}
          isUnused={isEdited && !(stands && (!record || record.edited))}
          onEdit={asks && allowed ? onEdit : undefined}
        />
        {approval.altered && (
          <Notice tone="warn">
            A hook altered what is shown here, so it is not exactly what will run.
            {edit !== false && " A value that you leave as shown keeps the real one."}
          </Notice>
        )}
        {allowed && rememberAs && (
          <label class="remember">
            <input
              type="checkbox"
              checked={remember && stands}
              disabled={!asks}
              onChange={(event) => setRemember(event.currentTarget.checked)}
            />
            <span class="text">
              Remember this approval for <code class="chip">{visible(rememberAs)}</code>
              <span class="small muted">
                Later calls in this conversation with that label will run without asking, even if they differ from this
                one.
                {isEdited && " This holds only if the hook gives your edit that label too."}
              </span>
            </span>
          </label>
        )}
        <div class="verdict">
          {allowed && (
            <form class="controls" data-hidden={!asks}>
              <input
                aria-label="Reason for denying"
                placeholder="Reason for denying (optional)"
                value={reason}
                onInput={(event) => setReason(event.currentTarget.value)}
              />
              <button type="submit" class="danger" onClick={onClick("deny")}>
                Deny
              </button>
              <button type="button" class="primary" onClick={onClick("approve")}>
                {isEdited ? "Approve as edited" : "Approve"}
              </button>
            </form>
          )}
          {!(asks && allowed) && (
            <div ref={outcome} class="outcome" role="status" tabIndex={-1}>
              {waits ? (
                <span class="muted">{WAITING[sent ?? "other"]}</span>
              ) : (
                <Settled {...props} record={record} late={late} missed={missed} />
              )}
            </div>
          )}
        </div>
        {waits && <ErrorNotice error={sendError} />}
      </div>
    </section>
  );
}

const WAITING = {
  approve: "Approving…",
  deny: "Denying…",
  other: "You may not decide this call. It waits for someone who may.",
};

/** The outcomes that the server reports to an approver who is too late, and may no longer read the run. */
const MISSED: Record<string, string> = {
  decided: "Someone else decided first, and you may not read how.",
  expired: "It had expired, and so was denied.",
  withdrawn: "It had been withdrawn.",
};

interface SettledProps extends Props {
  record: DecisionRecord | undefined;
  /** The decision that was sent from this card, if it did not count. */
  late: Choice | undefined;
  missed: string | undefined;
}

function Settled({ run, error, record, late, missed = "" }: SettledProps): JSX.Element {
  const unread = MISSED[missed] ?? "It no longer waits, and you may not read how it was settled.";
  return (
    <>
      <span>
        {late && (
          <strong class="late">Your {late === "deny" ? "denial" : "approval"} came too late and did not count. </strong>
        )}
        {record ? <Decided record={record} /> : isMissing(error) ? unread : "Nobody decided it."}
      </span>
      {!isMissing(error) && (
        <span class="number muted">
          Run <RunStatus run={run} stale={error} />
        </span>
      )}
    </>
  );
}

export interface Seen {
  approval: Approval;
  /** The run as it was last seen with this approval waiting. */
  run: RunSummary;
}

/** Every approval that these runs have had since the view opened, oldest first. Decided ones stay, so no card moves. */
export function useSeenApprovals(runs: readonly RunSummary[]): Seen[] {
  const [seen] = useState(() => new Map<string, Seen>());
  for (const run of runs) for (const approval of run.approvals) seen.set(approval.approvalId, { approval, run });
  return [...seen.values()];
}

/** Repeats the server's rule for who may decide, so that nobody is offered a button that would be refused. */
export function mayDecide({ me, isAdmin }: Session, run: RunSummary, approval: Approval): boolean {
  return !isAdmin && run.user === me.user ? approval.by === "user" : me.canApprove;
}

const POLL_MS = 200;

let queue: Promise<unknown> = Promise.resolve();

/**
 * Sends a decision, and resolves once the approval no longer waits: with what had become of it, if the decision came too
 * late. The server responds only when the run next ends or pauses, which may take minutes, so the run is polled and the
 * request is aborted as soon as the run shows a decision. Decisions are sent one at a time, so that they leave connections
 * free for polling.
 */
function decide(client: Client, runId: string, approvalId: string, decision: Decision): Promise<string | undefined> {
  function send(): Promise<string | undefined> {
    const controller = new AbortController();
    const { signal } = controller;
    const answered = client.decide(runId, approvalId, decision, { signal }).then(() => undefined, readRefusal);
    return Promise.race([answered, whenDecided(signal)]).finally(() => controller.abort());
  }

  function readRefusal(error: HooklineError): string | undefined {
    if (error.code === "already_decided" || isMissing(error)) return String(error.details?.outcome ?? "gone");
    // If the run came with the error, the decision was taken, and it was the run that failed.
    if (!error.run) throw error;
  }

  async function whenDecided(signal: AbortSignal): Promise<undefined> {
    for (;;) {
      await sleep(POLL_MS, signal);
      const run = await client.getRun(runId, { signal }).catch(() => undefined);
      // A decision of another kind cannot be this one, which the server is about to refuse.
      const made = run?.decisions.find((one) => one.approvalId === approvalId);
      if (made?.decision === decision.decision) return;
    }
  }

  const sent = queue.then(send);
  queue = sent.catch(() => {});
  return sent;
}
