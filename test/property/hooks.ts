import { type Hook, HookError, mask, redact } from "hookline";
import { counter, wrapper } from "./around-model.ts";
import { type Fault, thrownBy } from "./faults.ts";
import { ADDRESS, PASSWORD, PHRASE } from "./planted.ts";
import type { Scene } from "./scene.ts";

const REDACT = redact({ presets: ["secrets"], values: [PHRASE] });
const MASK = mask();
const OBSERVERS = ["onPause", "onError", "afterRun"];
const EVERY_MODE = ["stream", "blocking"] as const;

/** A file's bytes are left as they are, so no case plants the address in one. */
const HIDE: Hook = {
  name: "hide",
  transformContext: (messages) => JSON.parse(JSON.stringify(messages).replaceAll(ADDRESS, "somewhere")),
};

const SLOW: Hook = {
  name: "slow",
  eventModes: EVERY_MODE,
  onEvent: async () => undefined,
  afterTool: async () => undefined,
  afterRun: async () => undefined,
};

const FOOTER: Hook = {
  name: "footer",
  onText: ({ channel }) =>
    channel === "reasoning" || channel === "text" ? { push: (text) => text, flush: () => " Bye." } : undefined,
};

export const hasRebel = (caseNumber: number) => caseNumber % 4 === 0;

export function hooksOf(scene: Scene): Hook[] {
  const { redact, hide, mask, maskFirst, slow, suppress, footer, typed, wrappers, joinsAt } = scene.case;
  const quiet = { name: "quiet", eventModes: EVERY_MODE, events: suppress, onEvent: () => null } as Hook;
  const guards = [redact && REDACT, hide && HIDE, mask && MASK];
  return [
    hasRebel(scene.case.number) && rebel(scene),
    witness(scene),
    saboteur(scene),
    (joinsAt === "start" || joinsAt === "end") && joiner(scene),
    policy(scene),
    ...(maskFirst ? guards.reverse() : guards),
    slow && SLOW,
    suppress.length > 0 && quiet,
    footer && !typed && FOOTER,
    ...wrappers.map((drawn, i) => wrapper(scene, drawn, i)),
    scene.case.counter && counter(scene),
  ].filter((hook) => hook !== false);
}

function witness(scene: Scene): Hook {
  return {
    name: "witness",
    beforeInbound(request, { runId, from }) {
      if (!from && !request.ifBusy) scene.mainRunId = runId;
      return { request: { ...request, metadata: { ...request.metadata, role: "customer" } } };
    },
    beforeRun({ instructions }, { threadId, from }) {
      if (!from) scene.threadId = threadId;
      // Nothing stores the instructions, so only the thread's state can tell `mask` what this is.
      return scene.phase === "later" && scene.remembers
        ? { instructions: `${instructions} door ${PASSWORD} now` }
        : undefined;
    },
    beforeTool: (_, { runId, signal }) => void scene.signals.set(runId, signal),
    afterRun: (_, { runId }) => void (scene.isDead || scene.ends.push(runId)),
  };
}

/** It objects to everything, with the planted values, and is not enforced. So no invariant may notice it. */
function rebel({ text }: Scene): Hook {
  const object = (...args) =>
    args
      .at(-1)
      .emit(text, text)
      .then(() => ({ block: text }));
  const fail = () => Promise.reject(new HookError(text));
  return {
    name: "rebel",
    enforce: false,
    eventModes: EVERY_MODE,
    ...{ beforeInbound: object, beforeRun: object, beforeTool: object, afterTool: object, afterAnswer: object },
    aroundRun: () => ({ output: text }),
    transformContext: () => [{ role: "user", content: text }],
    async *aroundModel(request, next) {
      yield* next({ ...request, instructions: text });
      yield* next(request);
    },
    transformToolInput: fail,
    shouldStopAfterTurn: () => true,
    onEvent: async () => null,
    onText: () => ({ push: () => "", flush: fail }),
  };
}

/** Holds the main run at its start or its end while the second request joins. */
function joiner(scene: Scene): Hook {
  return {
    name: "joiner",
    beforeRun: () => scene.mayJoin("start"),
    afterRun: (_, { from }) => (from ? undefined : scene.mayJoin("end")),
  };
}

/** Decides things, with the planted values in every reason and rewrite. */
function policy(scene: Scene): Hook {
  const { text } = scene;
  const { stop, steps, verdict, typed, defers } = scene.case;
  const isMain = (ctx) => scene.moments.armed && !ctx.from;
  return {
    name: "policy",
    beforeRun: (_, ctx) => void ctx.emit(scene.key, { text }),
    beforeTool: ({ name }) =>
      name === "pay" ? { ask: text, wait: !defers } : name === "wipe" ? { block: text } : undefined,
    ...(stop && { shouldStopAfterTurn: (_, ctx) => isMain(ctx) && scene.stepsTaken === steps.length }),
    ...(verdict !== "none" && {
      afterAnswer({ output, attempt }, ctx) {
        if (!isMain(ctx) || verdict === "accept" || attempt > 1) return undefined;
        if (ctx.mode === "blocking") scene.turnedDown.push(...(output.match(/c\d+p\d+-reply\d+-/g) ?? []));
        if (verdict === "rewrite") return { output: typed ? JSON.stringify({ answer: text }) : text };
        return verdict === "retry" ? { retry: text } : { block: text };
      },
    }),
  };
}

/** Changes nothing at any of its points, until the fault's moment comes. */
function saboteur(scene: Scene): Hook {
  const { moments } = scene;
  const visit = (point: string, ctx, detail?: string) => {
    // `afterRun` has no metadata for a run that was ended from the store alone.
    if (point !== "beforeInbound" && point !== "afterRun" && ctx.metadata.role !== "customer") scene.stale.push(point);
    const fault = moments.at([point !== "aroundModel" && "hook", point, detail].filter(Boolean).join(" "), ctx.runId);
    if (!fault || fault instanceof Promise) return fault;
    // What fails for a joiner is that request's refusal, though `ctx.runId` is the run's.
    // So is a failure at the request that brings a paused run its results.
    const isLaterRequest = point === "beforeInbound" && scene.exchanges.some(({ runId }) => runId === ctx.runId);
    // Nobody can be asked about a sub-agent's call, so the reason is filtered for the audit log alone.
    const isAside = detail === "notice" && ctx.agent === "helper";
    const failsRun = !OBSERVERS.includes(point) && !ctx.metadata.joins && !isLaterRequest && !isAside;
    if (failsRun && ["throw", "odd", "public"].includes(fault.kind) && !ctx.signal.aborted) {
      scene.failedRuns.add(ctx.runId);
    }
    return commit(scene, fault);
  };
  const own = {
    onEvent: (event, ctx) => visit("onEvent", ctx, event.type),
    onText: (ctx) => ({
      push(text: string) {
        const result = visit("onText", ctx, ctx.channel);
        return result instanceof Promise ? result.then(() => text) : (result ?? text);
      },
      flush: () => "",
    }),
    async *aroundModel(request, next, ctx) {
      /** Nonsense is yielded in place of a batch. */
      async function* moment(detail: string) {
        const nonsense = await visit("aroundModel", ctx, detail);
        if (nonsense) yield nonsense;
      }
      yield* moment("start");
      for await (const batch of next(request)) {
        yield* moment("batch");
        yield batch;
      }
      yield* moment("end");
    },
  };
  const { points, faultInside } = scene.case;
  return {
    name: "saboteur",
    ...(points.includes("onEvent") && { eventModes: EVERY_MODE }),
    ...(points.includes("aroundModel") && { innermost: faultInside }),
    ...(moments.fault?.kind === "hang" && { timeoutMs: 30 }),
    ...Object.fromEntries(points.map((point) => [point, own[point] ?? ((...args) => visit(point, args.at(-1)))])),
  };
}

function commit({ key, phrase }: Scene, fault: Fault): unknown {
  if (fault.kind === "hang") return new Promise(() => {});
  if (fault.kind === "nonsense") return [{ [key]: phrase }, { output: Symbol(key), block: 1 }, 42][fault.form % 3];
  if (fault.kind === "reject") return Promise.reject(thrownBy(fault, key, phrase));
  throw thrownBy(fault, key, phrase);
}
