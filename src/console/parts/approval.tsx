import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { HooklineError } from "../../client/error.ts";
import { exactJson } from "../../client/visible.ts";
import type { Approval } from "../../schema/events.ts";
import type { Decision } from "../../schema/requests.ts";
import { useSession } from "../session.ts";
import { Icon } from "./icon.tsx";
import { Notice, Problem } from "./states.tsx";

interface Props {
  runId: string;
  approval: Approval;
  aside?: ComponentChildren;
  /** The server has answered, which it does only once the run has stopped again. */
  onSettled(): void;
}

export function ApprovalCard({ runId, approval, aside, onSettled }: Props): JSX.Element {
  const { client } = useSession();
  const [reason, setReason] = useState("");
  const [sent, setSent] = useState<Decision["decision"]>();
  const [error, setError] = useState<Error>();

  async function decide(decision: Decision): Promise<void> {
    setSent(decision.decision);
    setError(undefined);
    await client.decide(runId, approval.approvalId, decision).catch((thrown: HooklineError) => {
      // If the run came with it, the decision was taken, and the run's failure is shown with the run.
      if (thrown.run) return;
      setSent(undefined);
      setError(thrown);
    });
    onSettled();
  }

  function approve(event: MouseEvent): void {
    // By the second half of a double click, the next card may have moved under the pointer.
    if (event.detail < 2) void decide({ decision: "approve" });
  }

  function deny(event: Event): void {
    event.preventDefault();
    void decide({ decision: "deny", reason: reason.trim() || undefined });
  }

  return (
    <section class="card approval" aria-label={`Approval for ${approval.name}`}>
      <header class="spread">
        <h2>
          <Icon name="approvals" /> <code>{approval.name}</code> needs approval
        </h2>
        <div class="controls muted">{aside}</div>
      </header>
      <div class="stack">
        <p class="text">{approval.reason}</p>
        <pre>{exactJson(approval.input, 2)}</pre>
        {approval.altered && (
          <Notice tone="warn">A hook altered what is shown here, so it is not exactly what will run.</Notice>
        )}
        <Problem error={error} />
        {sent ? (
          <p class="muted" role="status">
            {sent === "approve" ? "Approving…" : "Denying…"}
          </p>
        ) : (
          <form class="controls" onSubmit={deny}>
            <input
              aria-label="Reason for denying"
              placeholder="Reason for denying (optional)"
              value={reason}
              onInput={(event) => setReason(event.currentTarget.value)}
            />
            <button type="submit" class="danger">
              Deny
            </button>
            <button type="button" class="primary" onClick={approve}>
              Approve
            </button>
          </form>
        )}
      </div>
    </section>
  );
}
