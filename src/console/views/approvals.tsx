import type { JSX } from "preact";
import type { RunSummary } from "../../schema/runs.ts";
import { isOpen, when } from "../format.ts";
import { type Loaded, useLoad } from "../load.ts";
import { ApprovalCard, type Seen, useSeenApprovals } from "../parts/approval.tsx";
import { Await, Empty, Page } from "../parts/ui.tsx";
import { href } from "../route.ts";
import { useSession } from "../session.ts";

const POLL_MS = 1500;

export function Approvals({ paused }: { paused: Loaded<RunSummary[]> }): JSX.Element {
  const seen = useSeenApprovals(paused.value?.toReversed() ?? []);
  return (
    <Page title="Approvals" lead="Calls that wait for a decision, oldest first. Settled ones stay until you leave.">
      {seen.map((one) => (
        <Listed key={one.approval.approvalId} {...one} paused={paused} />
      ))}
      <Await loaded={paused}>
        {(runs) =>
          runs.every(({ approvals }) => approvals.length === 0) && (
            <Empty icon="approvals" title="Nothing is waiting">
              A call appears here when a <code>beforeTool</code> hook returns <code>{"{ ask: reason }"}</code>.
            </Empty>
          )
        }
      </Await>
    </Page>
  );
}

/** One approval's card. Once its run is no longer in the list of paused runs, the card polls that run itself. */
function Listed({ approval, run, paused }: Seen & { paused: Loaded<RunSummary[]> }): JSX.Element {
  const { client } = useSession();
  const listed = paused.value?.find(({ id }) => id === run.id);
  const followed = useLoad(async (signal) => (listed ? null : client.getRun(run.id, { signal })), !listed, {
    everyMs: POLL_MS,
    isFinal: (latest) => !latest || !isOpen(latest),
  });
  return (
    <ApprovalCard
      approval={approval}
      run={listed ?? followed.value ?? run}
      error={listed ? paused.error : followed.error}
      reload={paused.reload}
      aside={
        <>
          <span class="text">{[run.user, run.agent, when(run.createdAt)].filter(Boolean).join(" · ")}</span>
          <a href={href("runs", run.id)}>Inspect run</a>
        </>
      }
    />
  );
}
