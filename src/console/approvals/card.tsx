import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { exactJson, visible } from "../../client/visible.ts";
import type { Approval } from "../../schema/events.ts";
import type { Decision } from "../../schema/requests.ts";
import type { RunSummary } from "../../schema/runs.ts";
import type { LiveRun } from "../live-run.ts";
import { isMissing } from "../load.ts";
import { Icon } from "../parts/icon.tsx";
import { Decided, RunStatus } from "../parts/outcome.tsx";
import { Notice, Problem } from "../parts/states.tsx";
import { useSession } from "../session.ts";
import { isStray } from "./aim.ts";
import { decide, mayDecide } from "./decide.ts";
import { useSeenApprovals } from "./seen.ts";

interface Props {
  approval: Approval;
  run: RunSummary;
  /** Why `run` is no longer up to date. */
  error: Error | undefined;
  reload(): void;
  aside?: ComponentChildren;
}

type Verdict = Decision["decision"];

/** A run's cards, by call. */
export function useApprovalCards({ run, error, reload }: LiveRun): Map<string, JSX.Element> {
  return new Map(
    useSeenApprovals([run]).map(({ approval }) => [
      approval.callId,
      <ApprovalCard key={approval.approvalId} approval={approval} run={run} error={error} reload={reload} />,
    ]),
  );
}

/** Once settled it keeps its size, with the outcome where the buttons were, so that the cards below stay in place. */
export function ApprovalCard(props: Props): JSX.Element {
  const { approval, run, error, reload, aside } = props;
  const session = useSession();
  const [reason, setReason] = useState("");
  const [sent, setSent] = useState<Verdict>();
  const [problem, setProblem] = useState<Error>();
  const form = useRef<HTMLFormElement>(null);
  const outcome = useRef<HTMLDivElement>(null);
  const waits = !isMissing(error) && run.approvals.some(({ approvalId }) => approvalId === approval.approvalId);
  const allowed = mayDecide(session, run, approval);
  const asks = waits && !sent;

  // The focus goes to the outcome and never to the next card, where a second Enter would decide a call unread.
  useLayoutEffect(() => {
    if (!asks && (sent || form.current?.contains(document.activeElement))) {
      outcome.current?.focus({ preventScroll: true });
    }
  }, [asks]);

  function send(decision: Verdict): void {
    setSent(decision);
    setProblem(undefined);
    const body = { decision, reason: (decision === "deny" && reason.trim()) || undefined };
    decide(session.client, run.id, approval.approvalId, body).then(reload, (thrown) => {
      setSent(undefined);
      setProblem(thrown);
    });
  }

  // Enter in the box clicks Deny, so every way to decide comes through here.
  const onClick = (decision: Verdict) => (click: MouseEvent) => {
    click.preventDefault();
    if (isStray(click)) setProblem(new Error("This call moved under the pointer. Read it, then click again."));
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
        {waits && <Problem error={problem} />}
      </div>
    </section>
  );
}

const WAITING = {
  approve: "Approving…",
  deny: "Denying…",
  other: "You may not decide this call. It waits for someone who may.",
};

function Settled({ approval, run, error, sent }: Props & { sent: Verdict | undefined }): JSX.Element {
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
