import type { JSX } from "preact";
import type { RunSummary } from "../../schema/runs.ts";
import { when } from "../format.ts";
import type { Loaded } from "../load.ts";
import { ApprovalCard } from "../parts/approval.tsx";
import { Page } from "../parts/layout.tsx";
import { Await, Empty } from "../parts/states.tsx";
import { href } from "../route.ts";

export function Approvals({ paused }: { paused: Loaded<RunSummary[]> }): JSX.Element {
  const cards = (run: RunSummary) =>
    run.approvals.map((approval) => (
      <ApprovalCard
        key={approval.approvalId}
        runId={run.id}
        approval={approval}
        onSettled={paused.reload}
        aside={
          <>
            <span>
              {run.agent} · {when(run.createdAt)}
            </span>
            <a href={href("runs", run.id)}>Inspect run</a>
          </>
        }
      />
    ));

  return (
    <Page title="Approvals" lead="Calls that wait for a decision, oldest run first.">
      <Await loaded={paused}>
        {(runs) =>
          runs.length > 0 ? (
            runs.toReversed().flatMap(cards)
          ) : (
            <Empty icon="approvals" title="Nothing is waiting">
              A call appears here when a <code>beforeTool</code> hook returns <code>{"{ ask: reason }"}</code>.
            </Empty>
          )
        }
      </Await>
    </Page>
  );
}
