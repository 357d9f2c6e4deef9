import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Client } from "../../client/client.ts";
import type { HooklineError } from "../../client/http.ts";
import { exactJson, visible } from "../../client/visible.ts";
import type { Approval } from "../../schema/events.ts";
import type { Decision } from "../../schema/requests.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { sleep } from "../../util/async.ts";
import type { LiveRun } from "../live-run.ts";
import { isMissing } from "../load.ts";
import { isMisclick } from "../pointer.ts";
import { type Session, useSession } from "../session.ts";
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

/** A run's cards, by call. */
export function useApprovalCards({ run, error, reload }: LiveRun): Map<string, JSX.Element> {
  return new Map(
    useSeenApprovals([run]).map(({ approval }) => [
      approval.callId,
      <ApprovalCard key={approval.approvalId} approval={approval} run={run} error={error} reload={reload} />,
    ]),
  );
}

/** A decided card keeps its size, with the outcome in place of the buttons, so that the cards below it do not move. */
export function ApprovalCard(props: Props): JSX.Element {
  const { approval, run, error, reload, aside } = props;
  const session = useSession();
  const [reason, setReason] = useState("");
  const [sent, setSent] = useState<Choice>();
  const [sendError, setSendError] = useState<Error>();
  const form = useRef<HTMLFormElement>(null);
  const outcome = useRef<HTMLDivElement>(null);
  const waits = !isMissing(error) && run.approvals.some(({ approvalId }) => approvalId === approval.approvalId);
  const allowed = mayDecide(session, run, approval);
  const asks = waits && !sent;

  // Focus moves to the outcome and never to the next card, where a second Enter would decide a call that nobody read.
  useLayoutEffect(() => {
    if (!asks && (sent || form.current?.contains(document.activeElement))) {
      outcome.current?.focus({ preventScroll: true });
    }
  }, [asks]);

  function send(decision: Choice): void {
    setSent(decision);
    setSendError(undefined);
    const body = { decision, reason: (decision === "deny" && reason.trim()) || undefined };
    decide(session.client, run.id, approval.approvalId, body).then(reload, (thrown) => {
      setSent(undefined);
      setSendError(thrown);
    });
  }

  // Enter in the box clicks Deny, so every way to decide comes through here.
  const onClick = (decision: Choice) => (click: MouseEvent) => {
    click.preventDefault();
    if (isMisclick(click, ".approval"))
      setSendError(new Error("This call moved under the pointer. Read it, then click again."));
    else if (click.detail < 2) send(decision);
  };

  return (
    <section class="card approval" data-waits={waits} aria-label={`Approval for ${approval.name}`}>
      <header>
        <h2 class="clip">
          <Icon name="approvals" /> <code>{visible(approval.name)}</code> {waits ? "needs" : "needed"} approval
        </h2>
        {aside && <div class="controls muted">{aside}</div>}
      </header>
      <div class="stack">
        <p class="text">{visible(approval.reason)}</p>
        <pre>{exactJson(approval.input, 2)}</pre>
        {approval.altered && (
          <Notice tone="warn">A hook altered what is shown here, so it is not exactly what will run.</Notice>
        )}
        <div class="verdict">
          {allowed && (
            <form ref={form} class="controls" data-hidden={!asks}>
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
                Approve
              </button>
            </form>
          )}
          {!(asks && allowed) && (
            <div ref={outcome} class="outcome" role="status" tabIndex={-1}>
              {waits ? <span class="muted">{WAITING[sent ?? "other"]}</span> : <Settled {...props} sent={sent} />}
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

function Settled({ approval, run, error, sent }: Props & { sent: Choice | undefined }): JSX.Element {
  if (isMissing(error)) return <span>It no longer waits, and you may not read how it was settled.</span>;
  const record = run.decisions.find(({ approvalId }) => approvalId === approval.approvalId);
  return (
    <>
      <span>
        {sent && sent !== record?.decision && (
          <strong class="late">Your {sent === "deny" ? "denial" : "approval"} came too late. </strong>
        )}
        {record ? <Decided record={record} /> : "Nobody decided it."}
      </span>
      <span class="number muted">
        Run <RunStatus run={run} stale={error} />
      </span>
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
 * Sends a decision, and resolves once the approval no longer waits, whoever decided it. The server responds only when
 * the run next ends or pauses, which may take minutes, so the run is polled and the request is aborted as soon as the
 * run shows the decision. Decisions are sent one at a time, so that they leave connections free for polling.
 */
function decide(client: Client, runId: string, approvalId: string, decision: Decision): Promise<void> {
  async function send(): Promise<void> {
    const controller = new AbortController();
    const { signal } = controller;
    const answered = client.decide(runId, approvalId, decision, { signal }).catch((error: HooklineError) => {
      // If the run came with the error, the decision was taken, and it was the run that failed.
      if (!error.run && error.code !== "already_decided" && !isMissing(error)) throw error;
    });
    await Promise.race([answered, whenSettled(signal)]).finally(() => controller.abort());
  }

  async function whenSettled(signal: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(POLL_MS, signal);
      const run = await client.getRun(runId, { signal }).catch(() => undefined);
      if (run?.approvals.every((approval) => approval.approvalId !== approvalId)) return;
    }
  }

  const sent = queue.then(send);
  queue = sent.catch(() => {});
  return sent;
}
