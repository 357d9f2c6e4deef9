import { decide } from "../../hooks/dispatch.ts";
import { HookFailure } from "../../hooks/errors.ts";
import { filterString } from "../../hooks/text-filters.ts";
import type { Block, RunSetup } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { Refusal } from "../../schema/errors.ts";
import { copy, sameJson } from "../../schema/json.ts";
import type { InputMessage, RunRequest } from "../../schema/requests.ts";
import type { Agent } from "../config/agents.ts";
import type { Services } from "../services.ts";
import type { RunCore } from "./core.ts";
import { Cancelled, describeHookFailure, Interrupted } from "./failures.ts";
import { modelOf } from "./plan.ts";
import type { Plan } from "./state.ts";

// The two points that a request passes before its run calls a model.

export interface Inbound {
  request: RunRequest;
  headers: Headers;
  /** Aborted if the client leaves. */
  signal?: AbortSignal;
}

/** Gives the request as `beforeInbound` leaves it, or refuses it. Nothing is stored unless these hooks let it through. */
export async function beforeInbound(
  { observed }: Pick<Services, "observed">,
  { hooks, halt }: RunCore,
  { request, headers, signal }: Inbound,
): Promise<RunRequest> {
  if (!hooks.has("beforeInbound")) return request;
  const leave = () => halt.stop(new Cancelled("the client disconnected"));
  // A client that has left cannot learn the run's id, and so could not stop it.
  signal?.addEventListener("abort", leave);
  observed.add(halt);
  try {
    const { value, decision } = await decide(hooks.at("beforeInbound"), request, {
      verdict: verdicts.beforeInbound,
      args: (value, handler) => [copy(value), handler.contextWith({ headers })],
      apply(verdict, value, handler) {
        if ("block" in verdict) return { decision: verdict.block };
        const { input, metadata, ...rest } = verdict.request;
        const changed = Object.entries(rest).find(([key, given]) => !sameJson(given, value[key as keyof typeof rest]));
        if (changed) throw handler.fail(`changed ${changed[0]}, where it may change only input and metadata`);
        hooks.update({ metadata: metadata ?? {} });
        return { value: { ...value, input, metadata } };
      },
    });
    if (decision === undefined) return value;
    throw new Refusal("inbound_blocked", await filterString(hooks.at("onText"), "notice", decision));
  } catch (error) {
    if (halt.cause instanceof Cancelled) throw new Refusal("invalid_request", "the client left before the run began");
    if (error instanceof Interrupted) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
    if (!(halt.cause instanceof HookFailure)) throw error;
    const { message, label, hook = "" } = await describeHookFailure(hooks.at("onText"), halt.cause);
    throw new Refusal("hook_error", message, { label, hook });
  } finally {
    observed.delete(halt);
    signal?.removeEventListener("abort", leave);
  }
}

export interface Opened {
  input: InputMessage[];
  plan: Plan;
  decision?: Block | { respond: string };
}

/** Gives the input and the plan as `beforeRun` leaves them. */
export async function beforeRun({ hooks }: RunCore, agent: Agent, opened: Opened): Promise<Opened> {
  if (!hooks.has("beforeRun")) return opened;
  const { value, decision } = await decide(hooks.at("beforeRun"), opened, {
    verdict: verdicts.beforeRun,
    args: ({ input, plan: { instructions, settings } }, { ctx }) => [
      copy({ input, instructions, settings } satisfies RunSetup),
      ctx,
    ],
    apply(verdict, { input, plan }, handler): { value: Opened } | { decision: Opened["decision"] } {
      if ("block" in verdict || "respond" in verdict) return { decision: verdict };
      const { instructions = plan.instructions, settings = plan.settings, model = plan.model, tools } = verdict;
      if (model !== null && !agent.models.has(model)) throw handler.nonsense("model");
      // Any name could be that of a tool which the caller has not brought this time.
      const mayBeTool = (name: string) => agent.tools.has(name) || agent.accepts.includes("tools");
      if (tools && !tools.every(mayBeTool)) throw handler.nonsense("tools");
      const changed = { ...plan, instructions, settings, model, offered: tools ?? plan.offered };
      const { name, provider } = modelOf(agent, changed);
      hooks.update({ model: name, provider });
      return { value: { input: verdict.input ?? input, plan: changed } };
    },
  });
  return { ...value, decision };
}
