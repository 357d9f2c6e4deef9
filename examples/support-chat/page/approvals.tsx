import type { Run } from "hookline";
import { useEffect, useState } from "react";
import { explain, read, request } from "./session.ts";

const POLL_MS = 1000;

/** An approver may read the runs that wait for approval, and no other run or chat of a customer's. */
export function Approvals() {
  const [runs, setRuns] = useState<Run[]>();
  const [problem, setProblem] = useState("");

  useEffect(() => {
    async function refresh() {
      const page = await read<{ data: Run[] }>("/v1/runs?status=paused").catch(() => undefined);
      if (page) setRuns(page.data);
    }
    const timer = setInterval(refresh, POLL_MS);
    void refresh();
    return () => clearInterval(timer);
  }, []);

  async function decide(runId: string, approvalId: string, decision: string, form: FormData) {
    setProblem("");
    const body = JSON.stringify({ decision, reason: form.get("reason") || undefined });
    await request(`/v1/runs/${runId}/approvals/${approvalId}`, { method: "POST", body }).catch((error) =>
      setProblem(explain(error)),
    );
  }

  return (
    <main className="approvals">
      <h2>Waiting for you</h2>
      {runs?.length === 0 && <p className="note">Nothing to decide.</p>}
      {problem && <p role="alert">{problem}</p>}
      {runs?.flatMap(({ id, user, approvals }) =>
        approvals.map(({ approvalId, name, input }) => (
          <form key={approvalId} action={(form) => decide(id, approvalId, "deny", form)}>
            <h3>
              {name} for {user}
            </h3>
            <pre>{JSON.stringify(input, null, 2)}</pre>
            <input name="reason" aria-label="Reason" placeholder="A reason, if you decline" />
            <button type="submit">Decline</button>
            <button type="submit" className="primary" formAction={(form) => decide(id, approvalId, "approve", form)}>
              Approve
            </button>
          </form>
        )),
      )}
    </main>
  );
}
