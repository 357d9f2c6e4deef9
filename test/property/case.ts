import { type Random, seeded } from "../support/random.ts";

export const ROUTES = ["native", "chat", "responses", "messages", "ai-sdk", "ag-ui"] as const;
export type Route = (typeof ROUTES)[number];

export const POINTS = [
  ...["beforeInbound", "beforeRun", "aroundRun", "transformContext", "transformToolInput", "beforeTool", "afterTool"],
  ...["shouldStopAfterTurn", "afterAnswer", "onPause", "onError", "afterRun", "onText", "onEvent", "aroundModel"],
] as const;

/** What an `aroundModel` hook may do. around-model.ts has each of them. */
export const WRAPPERS = ["pass", "rechunk", "retry", "answer", "discard", "abandon", "join"] as const;
export type Wrapper = (typeof WRAPPERS)[number];

/**
 * What the model may call. `pay` needs approval, `wipe` is blocked, `crash` throws, `helper` is a sub-agent and `locate`
 * is the client's. `invented` is no tool, and `garbled` is `look` with arguments that are not JSON.
 */
const CALLS = [
  "look",
  "look",
  "pay",
  "pay",
  "wipe",
  "wipe",
  "crash",
  "helper",
  "locate",
  "invented",
  "garbled",
] as const;
export type CallName = (typeof CALLS)[number];

const SUPPRESSIBLE = [
  ...["run.start", "step.start", "step.end", "reasoning.delta", "tool.start", "tool.call", "tool.result"],
  ...["approval.request", "tool.request", "output.ready", "run.complete", "run.error", "run.cancelled"],
];

export type Case = ReturnType<typeof drawCase>;

/** A configuration, and a conversation to have with it. The same seed and number always give the same one. */
export function drawCase(seed: number, number: number) {
  const random = seeded(seed, `case ${number}`);
  const { chance, pick } = random;
  const route = pick<Route>(["native", "native", ...ROUTES]);
  const isNative = route === "native";
  const history = pick(["none", "stored", "stored", "resent"] as const);
  const mask = chance(0.55);
  // What `look` returns is what `mask` must remember, so it is often called first: in an earlier turn, or in this one.
  const looks = mask && chance(0.75) ? (history === "stored" && chance(0.6) ? "earlier" : "first") : undefined;
  const steps = drawSteps(random);
  if (looks === "first") steps.unshift(["look"]);
  const resuming = seeded(seed, `case ${number} resume`);
  const resume = resuming.chance(isNative ? 0.7 : 0.4);
  // A sub-agent has the most to resume, and a decision makes a run resumable on any route.
  if (resume && isNative && resuming.chance(0.6)) steps.at(-1)?.push("helper");
  if (resume && resuming.chance(0.6)) steps[0]?.push("pay");
  return {
    seed,
    number,
    store: number % 12 === 5 ? "postgres" : pick(["memory", "memory", "sqlite"] as const),

    route,
    mode: route === "ai-sdk" || route === "ag-ui" || chance(0.5) ? "stream" : "blocking",
    job: isNative && chance(0.25),
    onDisconnect: pick(["cancel", "continue", ...(resume ? (["continue", "continue"] as const) : [])] as const),
    role: pick(["admin", "user"] as const),
    /** Where the earlier turns come from. */
    history,
    looksEarlier: looks === "earlier",
    replace: isNative && chance(0.4),
    file: chance(0.3),
    typed: chance(0.25),
    /** The calls of each step before the answer. */
    steps,
    decision: pick(["approve", "approve", "approve", "deny", "cancel"] as const),
    /** The server is restarted at each pause. */
    restart: chance(0.4),

    /** The points at which a hook waits to commit the fault. */
    points: POINTS.filter((point) => chance(point === "onText" ? 0.3 : point === "onEvent" ? 0.7 : 0.5)),
    /** Without a text filter the exit is synchronous, so things happen in another order. */
    redact: chance(mask ? 0.6 : 0.8),
    hide: chance(0.5),
    mask,
    /** Hooks that return promises, and change nothing. */
    slow: chance(0.3),
    /** `shouldStopAfterTurn` stops the run once its last calls have results. */
    stop: chance(0.3),
    verdict: pick(["none", "none", "accept", "rewrite", "retry", "block", "block"] as const),
    compaction: chance(0.4),
    fallback: chance(0.25),
    log: pick(["plain", "messages", "rejecting"] as const),
    /** The types of event that a hook suppresses. */
    suppress: chance(0.3) ? SUPPRESSIBLE.filter(() => chance(0.3)) : [],

    /** `mask` is listed before `redact`, or after it. */
    maskFirst: chance(0.5),
    /** `aroundModel` hooks. One that is innermost lies inside `mask`. */
    wrappers: Array.from({ length: pick([0, 0, 1, 1, 2]) }, () => ({ does: pick(WRAPPERS), innermost: chance(0.5) })),
    /** The hook that commits the fault is innermost. */
    faultInside: chance(0.5),
    /** A hook counts the model calls in `threadState`. */
    counter: chance(0.5),
    /** A filter adds text in `flush()`. */
    footer: chance(0.2),
    /** With this, a result is too long, and is cut in a list of tokens. */
    toolResultBytes: chance(0.35) ? 330 + random.below(200) : undefined,
    /** How the conversation is taken up again, if a hook keeps state. */
    later: pick(["turn", "edit", "branch", "reference"] as const),
    /** The agent has `resume: true`. */
    resume,
    /** The tools that may run again. */
    idempotent: ["look", "pay", "crash"].filter(() => chance(0.5)),
  };
}

function drawSteps({ below, pick }: Random): CallName[][] {
  return Array.from({ length: pick([0, 1, 1, 1, 2, 2]) }, () =>
    Array.from({ length: 1 + below(3) }, () => pick(CALLS)),
  );
}
