import type { Client } from "../../client/client.ts";
import type { HooklineError } from "../../client/http.ts";
import type { Approval } from "../../schema/events.ts";
import type { Decision } from "../../schema/requests.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { sleep } from "../../util/async.ts";
import { isMissing } from "../load.ts";
import type { Session } from "../session.ts";

/** The server's rule, so that nobody is offered a button that would be refused. */
export function mayDecide({ me, isAdmin }: Session, run: RunSummary, approval: Approval): boolean {
  return !isAdmin && run.user === me.user ? approval.by === "user" : me.canApprove;
}

const POLL_MS = 200;

let queue: Promise<unknown> = Promise.resolve();

/**
 * Resolves once the approval no longer waits, whoever settled it. The server answers a decision only when the run stops
 * again, which may be minutes away, so the request is dropped as soon as the run shows the decision. Decisions go one
 * at a time, so that they cannot take the connections that are needed to see that.
 */
export function decide(client: Client, runId: string, approvalId: string, decision: Decision): Promise<void> {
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
