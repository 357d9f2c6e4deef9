import type { JsonObject } from "../schema/json.ts";
import type { Run } from "../schema/runs.ts";

interface Facts {
  code: string;
  message: string;
  label?: string;
  hook?: string;
  runId?: string;
  status?: number;
  details?: JsonObject;
  run?: Run;
  cause?: unknown;
}

/** A refusal, a run that failed, or a server that could not be reached. An abort throws its signal's reason instead. */
export class HooklineError extends Error {
  override readonly name = "HooklineError";
  /** The server's code, or one of the client's own: `connection_error` and `bad_response`. */
  readonly code: string;
  /** A run's failure in words, such as `run event hook error`. */
  readonly label: string | undefined;
  /** The hook that failed. */
  readonly hook: string | undefined;
  readonly runId: string | undefined;
  /** The HTTP status, if that is how the failure came. */
  readonly status: number | undefined;
  readonly details: JsonObject | undefined;
  /** The failed run, if the server answered with it. */
  readonly run: Run | undefined;

  constructor(facts: Facts) {
    super(facts.message, "cause" in facts ? { cause: facts.cause } : undefined);
    this.code = facts.code;
    this.label = facts.label;
    this.hook = facts.hook;
    this.runId = facts.runId;
    this.status = facts.status;
    this.details = facts.details;
    this.run = facts.run;
  }
}

export function requireSuccess(run: Run): Run {
  if (run.error) throw new HooklineError({ ...run.error, runId: run.id, run });
  return run;
}

export function connectionError(message: string, facts: Pick<Facts, "runId" | "cause">): HooklineError {
  return new HooklineError({ code: "connection_error", message, ...facts });
}

export function badResponse({ status }: Response, expected: string): HooklineError {
  const message = `expected ${expected} from hookline, but got something else with HTTP ${status}`;
  return new HooklineError({ code: "bad_response", message, status });
}

/** A proxy in front of the server may refuse too, in a form of its own. */
export async function readRefusal(response: Response): Promise<HooklineError> {
  const body = await response.json().catch(() => null);
  if (typeof body?.error?.code !== "string") return badResponse(response, "an answer");
  const { error, run } = body;
  const { label, hook, runId = run?.id } = error.details ?? {};
  return new HooklineError({ label, hook, ...error, runId, run, status: response.status });
}
