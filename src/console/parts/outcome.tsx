import type { JSX } from "preact";
import type { StopReason } from "../../schema/events.ts";
import type { DecisionRecord, RunSummary } from "../../schema/runs.ts";
import { isOpen, when } from "../format.ts";
import type { LiveRun } from "../live-run.ts";
import { isMissing } from "../load.ts";
import { ErrorNotice, Notice, Status } from "./ui.tsx";

/** To the API these runs are `completed`, but their answers are not whole. */
const CUT_OFF: Partial<Record<StopReason, string>> = {
  max_tokens: "The answer reached the limit on output tokens.",
  content_filter: "The provider's content filter ended the answer.",
  max_steps: "The run used all of its steps before the model had answered.",
};

const cutOff = ({ stopReason }: RunSummary) => (stopReason ? CUT_OFF[stopReason] : undefined);

/** `stale` if the run can no longer be read. */
export function RunStatus({ run, stale }: { run: RunSummary; stale?: unknown }): JSX.Element {
  if (stale && isOpen(run)) return <Status value="unknown" />;
  return cutOff(run) ? <Status value="cut-off">{run.stopReason ?? ""}</Status> : <Status value={run.status} />;
}

/**
 * The notices about a run: why it did not end normally, what it waits for, or that it can no longer be read. `children`
 * take the place of the notice that it waits for its client.
 */
export function RunNotices({ live, children }: { live: LiveRun; children?: JSX.Element[] }): JSX.Element {
  const { run, log, error, reload } = live;
  // The first release kept a block's reason only in the run's frames.
  const last = log?.frames.at(-2)?.frame;
  const reason = run.reason ?? (last?.type === "run.complete" ? last.reason : undefined);
  return (
    <>
      {run.error && (
        <Notice tone="bad">
          <strong>{run.error.label}</strong>
          {run.error.hook && (
            <>
              {" in hook "}
              <code>{run.error.hook}</code>
            </>
          )}
          <p class="text">{run.error.message.replace(`${run.error.label}: `, "")}</p>
        </Notice>
      )}
      {reason && (
        <Notice tone="warn">
          <strong>Blocked</strong>
          <p class="text">{reason}</p>
        </Notice>
      )}
      {cutOff(run) && <Notice tone="warn">{cutOff(run)}</Notice>}
      {children}
      {!children && run.toolRequests.length > 0 && (
        <Notice tone="warn">
          The run waits for its client to run <code>{run.toolRequests.map(({ name }) => name).join(", ")}</code>. Its
          owner can answer by hand in the chat.
        </Notice>
      )}
      {isMissing(error) ? (
        <Notice tone="warn">This run can no longer be read: it was deleted, or is no longer yours to see.</Notice>
      ) : (
        <ErrorNotice error={error} onRetry={reload} />
      )}
    </>
  );
}

export function Decided({ record: { decision, by, at, reason, edited } }: { record: DecisionRecord }): JSX.Element {
  return (
    <span>
      <strong data-decision={decision}>{decision === "approve" ? "Approved" : "Denied"}</strong>
      {edited && " with edited input"}
      {by !== null && ` by ${by}`} · {when(at)}
      {reason && ` · ${reason}`}
    </span>
  );
}
