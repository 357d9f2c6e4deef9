import type { Run } from "hookline";
import { useEffect, useState } from "react";
import { errorOf, explain, read, request } from "./session.ts";

const POLL_MS = 1000;

/** A call that waits, with its run. */
type Waiting = Run["approvals"][number] & { run: Run };

const FATES: Record<string, string> = {
  withdrawn: "was withdrawn",
  expired: "has expired",
  decided: "has been decided",
};

const send = ({ run, approvalId }: Waiting, decision: object) =>
  request(`/v1/runs/${run.id}/approvals/${approvalId}`, { method: "POST", body: JSON.stringify(decision) });

/**
 * An approver cannot read a run that has stopped waiting. But a decision that comes too late changes nothing, and its
 * refusal says what became of the call. So once the call is known not to wait, a denial is a safe way to ask.
 */
async function fateOf(call: Waiting): Promise<string | undefined> {
  const run = await read<Run>(`/v1/runs/${call.run.id}`);
  if (run?.approvals.some(({ approvalId }) => approvalId === call.approvalId)) return undefined;
  return send(call, { decision: "deny" }).then(
    () => undefined,
    (error) => FATES[errorOf(error).details?.outcome ?? ""],
  );
}

/** An approver may read the runs that wait for approval, and no other run or chat of a customer's. */
export function Approvals() {
  const [calls, setCalls] = useState<Waiting[]>();
  const [notes, setNotes] = useState<Record<string, string>>({});
  const [problem, setProblem] = useState("");

  useEffect(() => {
    let shown: Waiting[] = [];
    async function refresh() {
      const page = await read<{ data: Run[] }>("/v1/runs?status=paused");
      const waiting = page?.data.flatMap((run) => run.approvals.map((approval) => ({ ...approval, run }))) ?? [];
      const gone = shown.filter((call) => !waiting.some(({ approvalId }) => approvalId === call.approvalId));
      shown = waiting;
      setCalls(waiting);
      for (const call of gone) {
        const fate = await fateOf(call);
        if (fate)
          setNotes((notes) => ({ ...notes, [call.approvalId]: `The ${call.name} for ${call.run.user} ${fate}.` }));
      }
    }
    // While the server is away a refresh fails, and the next tries again.
    const tryRefresh = () => refresh().catch(() => {});
    const timer = setInterval(tryRefresh, POLL_MS);
    void tryRefresh();
    return () => clearInterval(timer);
  }, []);

  async function decide(call: Waiting, decision: string, form: FormData) {
    setProblem("");
    await send(call, { decision, reason: form.get("reason") || undefined }).catch((error) =>
      setProblem(explain(error)),
    );
  }

  return (
    <main className="approvals">
      <h2>Waiting for you</h2>
      {calls?.length === 0 && <p className="note">Nothing to decide.</p>}
      {problem && <p role="alert">{problem}</p>}
      {calls?.map((call) => (
        <form key={call.approvalId} action={(form) => decide(call, "deny", form)}>
          <h3>
            {call.name} for {call.run.user}
          </h3>
          <pre>{JSON.stringify(call.input, null, 2)}</pre>
          <input name="reason" aria-label="Reason" placeholder="A reason, if you decline" />
          <button type="submit">Decline</button>
          <button type="submit" className="primary" formAction={(form) => decide(call, "approve", form)}>
            Approve
          </button>
        </form>
      ))}
      {Object.entries(notes).map(([approvalId, note]) => (
        <p key={approvalId} role="status" className="note">
          {note}
        </p>
      ))}
    </main>
  );
}
