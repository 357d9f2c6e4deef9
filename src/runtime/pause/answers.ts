import type { Auth } from "../../hooks/types.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import type { Approval } from "../../schema/events.ts";
import { runOfApproval } from "../../schema/ids.ts";
import type { ClientResult, Decision, Returned } from "../../schema/requests.ts";
import { isConfined, owns } from "../../schema/scope.ts";
import type { RunRecord } from "../../store/store.ts";
import type { RunState } from "../run/state.ts";

interface ApprovalDecision extends Decision {
  approvalId: string;
}

/** What ends one of a paused run's waits: a person's decision, or the client's result. */
export type WaitAnswer = ApprovalDecision | (ClientResult & Returned);

export const isDecision = (answer: WaitAnswer): answer is ApprovalDecision => "approvalId" in answer;

const waitIdOf = (answer: WaitAnswer): string => (isDecision(answer) ? answer.approvalId : answer.callId);

/** Refuses answers that are not this caller's to give, or that the run is not waiting for. */
export function requireAnswerable(record: RunRecord, answers: readonly WaitAnswer[], auth: Auth): void {
  const { run, decided, owner } = record;
  if (new Set(answers.map(waitIdOf)).size < answers.length)
    throw new Refusal("invalid_request", "a call is answered twice");
  const requested = new Set(run.toolRequests.map(({ callId }) => callId));
  const approvals = new Map(run.approvals.map((approval) => [approval.approvalId, approval]));
  for (const answer of answers) {
    const what = isDecision(answer) ? "approval" : "tool request";
    if (isDecision(answer)) {
      const approval = approvals.get(answer.approvalId);
      if (!mayDecide(auth, record, approval))
        throw new Refusal("forbidden", "these credentials may not decide this approval");
      if (approval && answer.remember && !approval.rememberAs)
        throw wrongField("remember", "This approval has no rememberAs, so it cannot be remembered");
      if (approval) continue;
      if (hasWaited(record, answer.approvalId)) throw tooLate(record, answer.approvalId, `; the run is ${run.status}`);
    } else {
      if (!owns(auth, owner)) throw new Refusal("not_found", "no such run");
      if (requested.has(answer.callId)) continue;
    }
    if (!decided.includes(waitIdOf(answer))) throw new Refusal("not_found", `no such ${what}`);
    throw new Refusal("already_decided", `the ${what} no longer waits; the run is ${run.status}`);
  }
}

/** Whether the run had this approval, and it waits no longer. */
export function hasWaited({ run, decided }: RunRecord, approvalId: string): boolean {
  return runOfApproval(approvalId) === run.id && decided.includes(approvalId);
}

const OUTCOMES = {
  decided: "it has been decided",
  expired: "it expired before anyone decided",
  withdrawn: "it was withdrawn before anyone decided",
};

/** The refusal for an approval that no longer waits. It tells nothing else about the run, unless `more` does. */
export function tooLate({ run, expired }: RunRecord, approvalId: string, more = ""): Refusal {
  // Format 1 recorded no decisions, but a run whose approvals are withdrawn only ever ends cancelled or failed.
  const isDecided =
    run.decisions.some((one) => one.approvalId === approvalId) ||
    ["paused", "completed", "blocked"].includes(run.status);
  const outcome = expired?.includes(approvalId) ? "expired" : isDecided ? "decided" : "withdrawn";
  return new Refusal("already_decided", `the approval no longer waits: ${OUTCOMES[outcome]}${more}`, { outcome });
}

/** Whether the run is this caller's own, and the caller is no admin. */
export function isOwnRun(auth: Auth, { run, owner }: RunRecord): boolean {
  return isConfined(auth) && (run.user === auth.user || owner === auth.user);
}

/** Only an admin may decide their own call, unless every hook that asked said `by: "user"`. */
function mayDecide(auth: Auth, record: RunRecord, approval: Approval | undefined): boolean {
  if (!isConfined(auth)) return auth.canApprove;
  if (!approval) return true;
  return isOwnRun(auth, record) ? approval.by === "user" && record.run.user === auth.user : auth.canApprove;
}

/** Writes answers into the run's raw state. `by` is the user who gives them. */
export function applyAnswers(
  state: RunState,
  answers: readonly WaitAnswer[],
  by: string | null,
  at: string,
  isSelf?: boolean,
): void {
  const byId = new Map(answers.map((answer) => [waitIdOf(answer), answer]));
  for (const { callId, approval, request } of state.openStep?.calls ?? []) {
    const decision = approval && byId.get(approval.approvalId);
    if (decision && isDecision(decision))
      approval.decision = {
        decision: decision.decision,
        reason: decision.reason,
        remember: decision.remember,
        by,
        at,
        isSelf,
      };
    const result = request && byId.get(callId);
    if (result && !isDecision(result))
      request.result = { output: result.output, error: result.error, files: result.files };
  }
}

/** The record to claim once these waits of a paused run are over, or all of them. With none left, it is running. */
export function afterAnswers(paused: RunRecord, answers?: readonly WaitAnswer[]): RunRecord {
  const { run } = paused;
  const waits = [...run.approvals.map(({ approvalId }) => approvalId), ...run.toolRequests.map(({ callId }) => callId)];
  const over = new Set(answers?.map(waitIdOf) ?? waits);
  const approvals = run.approvals.filter(({ approvalId }) => !over.has(approvalId));
  const toolRequests = run.toolRequests.filter(({ callId }) => !over.has(callId));
  const next = { ...paused, epoch: paused.epoch + 1, decided: [...paused.decided, ...over] };
  if (approvals.length + toolRequests.length > 0) return { ...next, run: { ...run, approvals, toolRequests } };
  return { ...next, run: { ...run, status: "running", approvals, toolRequests }, expiresAt: null, sealed: null };
}
