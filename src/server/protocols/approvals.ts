import type { Context } from "hono";
import type { ApprovalDecision } from "../../runtime/pause/answers.ts";
import type { RunHandle } from "../../runtime/readers/handle.ts";
import { runOfApproval } from "../../runtime/run/ids.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal } from "../../schema/errors.ts";
import type { Run } from "../../schema/runs.ts";
import type { Env } from "../env.ts";
import { allowSilence } from "../respond.ts";
import { threadOf } from "./conversation.ts";

// A client's history can say anything, so an answer is only an id and a verdict. What runs is what the run saved.

/** The run that these answers are for, if it is the caller's, this agent's and on the thread that the request names. */
export async function answeredRun(
  c: Context<Env>,
  runtime: Runtime,
  agent: string,
  answers: readonly ApprovalDecision[],
): Promise<Run> {
  const threadId = threadOf(c);
  const ids = new Set(answers.map(({ approvalId }) => approvalId));
  if (ids.size < answers.length) throw new Refusal("invalid_request", "an approval is answered twice");
  const run = await runtime.run(c.var.auth, runOfApproval(answers[0]?.approvalId ?? ""));
  if (run.agent === agent && run.threadId === (threadId ?? run.threadId)) return run;
  throw new Refusal("not_found", "no such run");
}

/**
 * A client goes on sending an answer until it has seen the call's result, so those that are already decided are
 * passed over, as long as one is new. One that the run never asked for refuses them all.
 */
export async function takeAnswers(
  c: Context<Env>,
  runtime: Runtime,
  run: Run,
  answers: readonly ApprovalDecision[],
): Promise<RunHandle> {
  const decide = (decisions: readonly ApprovalDecision[]) =>
    runtime.answer(run.id, decisions, { auth: c.var.auth, streamed: true });
  const waiting = new Set(run.approvals.map(({ approvalId }) => approvalId));
  const fresh = answers.filter(({ approvalId }) => waiting.has(approvalId));
  // Deciding what does not wait changes nothing, and its refusal says whether it ever did.
  for (const stale of answers.filter(({ approvalId }) => !waiting.has(approvalId))) {
    await decide([stale]).catch((error) => {
      if (fresh.length === 0 || !(error instanceof Refusal) || error.code !== "already_decided") throw error;
    });
  }
  allowSilence(c);
  return decide(fresh);
}
