import type { ComponentChildren, JSX } from "preact";
import { count, duration, elapsed, tokens, when } from "../format.ts";
import type { LiveRun } from "../live-run.ts";
import { href } from "../route.ts";
import { RunStatus } from "./outcome.tsx";

/** `partial` if some of what the run did was lost. */
export function Facts({ live: { run, error }, partial }: { live: LiveRun; partial: boolean }): JSX.Element {
  const { usage } = run;
  const ofWhich = [
    usage.cachedInputTokens && `${count(usage.cachedInputTokens)} cached`,
    usage.reasoningTokens && `${count(usage.reasoningTokens)} reasoning`,
    usage.estimated && "partly estimated",
  ].filter(Boolean);
  const isLost = partial && usage.inputTokens + usage.outputTokens === 0;
  const runLink = (id: string | null | undefined) => id && <a href={href("runs", id)}>{id}</a>;
  return (
    <dl class="card facts">
      <Fact name="Status">
        <RunStatus run={run} stale={error} />
        {run.stopReason === "hook" && <span class="small muted"> by a hook</span>}
      </Fact>
      <Fact name="Agent">
        {run.agent} <span class="muted">· {run.mode}</span>
      </Fact>
      <Fact name="Model">{run.model}</Fact>
      <Fact name="User">{run.user && <a href={href("runs", undefined, { user: run.user })}>{run.user}</a>}</Fact>
      <Fact name="Started">{when(run.createdAt)}</Fact>
      <Fact name="Duration">{duration(elapsed(run))}</Fact>
      <Fact name="Tokens">
        {isLost ? "unknown" : `${partial ? "at least " : ""}${tokens(usage)}`}
        <div class="small muted">{ofWhich.join(" · ")}</div>
      </Fact>
      <Fact name="Thread">
        <a href={href("runs", undefined, { threadId: run.threadId })}>{run.threadId}</a>
      </Fact>
      <Fact name="Parent">{runLink(run.parentRunId)}</Fact>
      <Fact name="Replaced by">{runLink(run.replacedBy)}</Fact>
    </dl>
  );
}

export function Fact({ name, children }: { name: string; children: ComponentChildren }): JSX.Element | null {
  if (!children) return null;
  return (
    <div>
      <dt class="label">{name}</dt>
      <dd class="clip">{children}</dd>
    </div>
  );
}
