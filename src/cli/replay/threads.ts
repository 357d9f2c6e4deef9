// Goes through a server's runs. A hook may keep a thread's state, so a run is played after all the earlier ones of its thread.

import type { Client } from "../../client/client.ts";
import { entries } from "../../client/pending.ts";
import { buildChain, isObserver, POINTS } from "../../hooks/chain.ts";
import type { Hook, Point } from "../../hooks/types.ts";
import type { CheckedConfig } from "../../runtime/config/config.ts";
import { createServices } from "../../runtime/runtime.ts";
import type { Services } from "../../runtime/services.ts";
import { fileId } from "../../schema/ids.ts";
import { type RunQuery, timeRange } from "../../schema/requests.ts";
import type { Item, Me, RunSummary } from "../../schema/runs.ts";
import { createAuthenticator } from "../../server/auth.ts";
import { memoryStore } from "../../store/memory/store.ts";
import type { Store, StoredThreadState } from "../../store/store.ts";
import type { Bytes } from "../../util/encoding.ts";
import { forEachConcurrently } from "../../util/pace.ts";
import { withoutQuotas } from "../load.ts";
import { type Comparison, type Comparisons, skippedAs } from "./compare.ts";
import { ThreadDoubts } from "./evidence.ts";
import { type Identity, Playback, REPLAY_HOOK, type ThreadReplay } from "./playback.ts";
import { ifDeleted, type Recording, readRecording } from "./recording.ts";
import { witnessed } from "./witness.ts";

export type Selection = Pick<RunQuery, "from" | "to" | "agent">;

export interface Source {
  client: Client;
  /** Who the replay's key stands for. */
  me: Me;
}

const CONTEXT_POINTS: readonly Point[] = ["transformContext", "aroundModel", "shouldStopAfterTurn"];

const PAGE = 200;
/** How many threads are read and played at once. */
const CONCURRENCY = 8;

/** Gives the comparison of each selected run, newest first. It holds one page of them, and the ids and comparisons of the threads that it is playing. */
export async function* replayRuns(
  config: CheckedConfig,
  source: Source,
  selection: Selection,
): AsyncGenerator<Comparison & { runId: string }, void> {
  const { client } = source;
  const replayer = await createReplayer(config, source);
  const [first, last] = timeRange(selection);
  const isSelected = ({ agent, createdAt }: RunSummary) =>
    agent === (selection.agent ?? agent) && Date.parse(createdAt) >= first && Date.parse(createdAt) <= last;
  /** The comparisons of runs that were played with their threads, until the list comes to them. */
  const played: Comparisons = new Map();

  for (let cursor: string | undefined; ; ) {
    const page = await client.listRuns({ ...selection, limit: PAGE, cursor });
    const due = page.data.filter(({ id }) => !played.has(id));
    const roots = await rootsByThread(client, due, page.data);
    const playThread = async ([threadId, needed]: [string, Set<string>]) => {
      for await (const [run, comparison] of replayer(threadId, needed))
        if (isSelected(run)) played.set(run.id, comparison);
    };
    await forEachConcurrently(roots, playThread, CONCURRENCY);
    for (const { id: runId, parentRunId, transcript } of page.data) {
      const why = transcript === false ? "noTranscript" : parentRunId ? "unreached" : "deleted";
      yield { runId, ...(played.get(runId) ?? skippedAs(why)) };
      played.delete(runId);
    }
    if (page.nextCursor === null) return;
    cursor = page.nextCursor;
  }
}

/** By thread, the ids of the runs with no parent that these runs are, or descend from. */
async function rootsByThread(
  client: Client,
  runs: RunSummary[],
  known: RunSummary[],
): Promise<Map<string, Set<string>>> {
  const byId = new Map(known.map((run) => [run.id, run]));
  const roots = new Map<string, Set<string>>();
  for (const run of runs) {
    let root: RunSummary | undefined = run;
    while (root?.parentRunId)
      root = byId.get(root.parentRunId) ?? (await client.getRun(root.parentRunId).catch(ifDeleted));
    if (root && root.transcript !== false)
      roots.set(root.threadId, (roots.get(root.threadId) ?? new Set()).add(root.id));
  }
  return roots;
}

/** Gives a function that plays a thread from its start to the last of the runs that are needed. */
async function createReplayer(config: CheckedConfig, source: Source) {
  const { client } = source;
  const { services, observers } = servicesFor(config);
  const identityOf = await identitiesIn(config, source);
  // Building a run's context takes time in proportion to its thread, so it is skipped if no hook would see it.
  const needsHistory = [...services.agents.values()].some(({ chain }) =>
    chain.links.some(({ hook, point }) => hook !== REPLAY_HOOK && CONTEXT_POINTS.includes(point)),
  );

  return async function* (threadId: string, needed: Set<string>): AsyncGenerator<[RunSummary, Comparison], void> {
    // Runs are listed newest first, and each has its output, so only their ids are kept.
    const ids: string[] = [];
    for await (const { id } of entries((cursor) => client.listRuns({ threadId, limit: 1000, cursor })))
      if (needed.has(id) || ids.length > 0) ids.push(id);

    const states = new Map<string, StoredThreadState>();
    const store = storeFor(services.store, client, states);
    const thread: ThreadReplay = {
      services: { ...services, store },
      identityOf,
      doubts: new ThreadDoubts(),
      comparisons: new Map(),
    };
    let earlier: { replacedBy: string | undefined; items: Item[] }[] = [];

    for (const id of ids.reverse()) {
      // An edit that was blocked or failed before it stored its input has replaced nothing.
      earlier = earlier.filter(({ replacedBy }) => replacedBy !== id);
      const recording = await readRecording(client, id);
      if (!recording) continue;
      const agent = services.agents.get(recording.run.agent);
      const why = agent ? reasonToSkip(recording) : "noAgent";
      if (agent && !why) {
        const items = earlier.flatMap((run) => run.items);
        await new Playback(thread, recording, agent).play({
          summary: null,
          items,
          carry: {},
          states: [...states.values()],
        });
      } else {
        thread.comparisons.set(id, skippedAs(why));
        thread.doubts.hasLostCalls = true;
      }
      for (const name of observers) thread.doubts.hooks.set(name, "observer");
      for (const run of family(recording)) yield [run, thread.comparisons.get(run.id) ?? skippedAs("unreached")];
      thread.comparisons.clear();
      if (needsHistory) earlier.push({ replacedBy: recording.run.replacedBy, items: recording.run.items });
    }
  };
}

function reasonToSkip({ run, input, joined, isUnlogged, verdicts }: Recording): Comparison["skipped"] {
  if (run.transcript === false) return "noTranscript";
  if (run.status === "running") return "running";
  if (isUnlogged) return "unlogged";
  // Of the runs that stored no input, such as embeddings, only one that `beforeRun` blocked has a verdict to judge.
  const wasRefused = verdicts.some(
    ({ entry }) => entry.point === "beforeRun" && entry.action === "block" && entry.enforced,
  );
  return input.length + joined.length === 0 && !wasRefused ? "noInput" : undefined;
}

/** A run, and all that it has started. */
function family({ run, calls }: Recording): Recording["run"][] {
  const children = [...calls.values()].flatMap(({ subAgent, deferred }) => subAgent ?? deferred ?? []);
  return [run, ...children.flatMap(family)];
}

/** The module's agents with their hooks witnessed, on a store and a log of their own. `observers` are the hooks that have any. */
function servicesFor(config: CheckedConfig): { services: Services; observers: Set<string> } {
  const services = createServices({ ...withoutQuotas(config), store: memoryStore(), log: { level: "silent" } });
  // A sub-agent tells the hooks that it inherits from its own by their identity.
  const wrapped = new Map<Hook, Hook>();
  const observers = new Set<string>();
  for (const hook of [...services.agents.values()].flatMap(({ chain }) => chain.hooks)) {
    if (!wrapped.has(hook)) wrapped.set(hook, witnessed(hook));
    if (POINTS.some((point) => isObserver(point) && hook[point])) observers.add(hook.name);
  }
  const agents = [...services.agents].map(([name, agent]) => {
    const hooks = [REPLAY_HOOK, ...agent.chain.hooks.map((hook) => wrapped.get(hook) as Hook)];
    return [name, { ...agent, chain: buildChain(hooks) }] as const;
  });
  // A refusal's entry is wanted whole, however many there are.
  const refusals = { admit: (record) => record } as Services["refusals"];
  return { services: { ...services, agents: new Map(agents), refusals }, observers };
}

/** A store that keeps one thread's states, and reads its files from the server. */
function storeFor(empty: Store, client: Client, states: Map<string, StoredThreadState>): Store {
  const files = new Map<string, Promise<Bytes | null>>();
  const download = async (id: string) => new Uint8Array(await (await client.getFile(id)).arrayBuffer());
  return {
    ...empty,
    async saveThreadStates(_, __, changed) {
      for (const state of changed) states.set(state.hook, state);
      return true;
    },
    blob(runId, digest) {
      const file = files.get(digest) ?? download(fileId(runId, digest));
      files.set(digest, file);
      return file;
    },
  };
}

/** A user's role and claims are known if the module lists their keys, and all of those say the same. */
async function identitiesIn({ auth }: CheckedConfig, { me }: Source): Promise<ThreadReplay["identityOf"]> {
  const { tenant } = me;
  // With no `auth`, a server is open or has `HOOKLINE_API_KEYS`, and neither gives anyone a role or claims.
  const hasNoRoles = auth === undefined && me.role === null;
  const authenticate = createAuthenticator(auth, () => {});
  const listed = new Map<string | null, Identity>();
  for (const key of typeof auth === "object" ? Object.keys(auth.apiKeys) : []) {
    const found = await authenticate?.(new Request("http://localhost", { headers: { "x-api-key": key } }));
    if (found?.tenant !== tenant) continue;
    const other = listed.get(found.user ?? null);
    const isKnown = !other || (other.isKnown && JSON.stringify(other.auth) === JSON.stringify(found));
    listed.set(found.user ?? null, { auth: found, isKnown });
  }
  return (user) =>
    listed.get(user) ?? {
      auth: { tenant, ...(user !== null && { user }), canApprove: user === null },
      isKnown: hasNoRoles && user === null,
    };
}
