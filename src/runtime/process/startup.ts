// What a server does as it opens its store.

import { secretFromEnvironment } from "../../store/common.ts";
import { checkpointOwner } from "../run/state.ts";
import { openRow } from "../run/thread-state.ts";
import { isSealed } from "../seal.ts";
import type { Services } from "../services.ts";

/** Logs an error if the store has sealed records, and this server's secrets open none of a small sample. */
export async function checkSecret({ store, sealer, log }: Services): Promise<void> {
  for (const name of ["HOOKLINE_SECRET", "HOOKLINE_SECRET_PREVIOUS"]) {
    // It is not trimmed, since what it has sealed so far would no longer open.
    if (/^\s|\s$/.test(secretFromEnvironment(name) ?? ""))
      log("warn", `${name} begins or ends with white space, such as a CRLF file leaves, which counts as part of it`);
  }
  const sample = await store.sealedSample();
  const attempts = [
    ...sample.states
      .filter(({ state }) => isSealed(state))
      .map((row) => async () => (await openRow(sealer, row.tenant, row.threadId, row)).json),
    ...sample.paused.map(
      ({ run, sealed }) =>
        () =>
          sealer.unseal(run.id, sealed ?? ""),
    ),
    ...sample.blobs
      .filter(({ bytes }) => isSealed(String.fromCharCode(...bytes.subarray(0, 32))))
      .map((blob) => () => sealer.unsealBlob(blob)),
    ...sample.checkpoints.map((first) => () => sealer.unseal(checkpointOwner(first.runId, 0), first.sealed)),
  ];
  for (const attempt of attempts) if ((await attempt()) !== undefined) return;
  if (attempts.length === 0) return;
  const advice = "restore the HOOKLINE_SECRET or key file that sealed them, or give it as HOOKLINE_SECRET_PREVIOUS";
  log("error", `this server's secret opens none of the store's sealed records that were tried; ${advice}`, {
    tried: attempts.length,
  });
}

interface Server {
  close(drainMs: number): Promise<void>;
}

interface FileUser {
  /** When the copy of this module that started it was evaluated. */
  load: number;
  opening: Promise<Server | undefined>;
}

const THIS_LOAD = performance.now();
const USERS = Symbol.for("hookline.fileUsers");

/**
 * `bun --hot` evaluates every module again, and leaves running whatever the last load began. So before `open`, this closes
 * any server that an earlier load has on the same file. Any other server is left, and its lock refuses the new one.
 */
export async function afterEarlierLoad<T extends Server>(file: string, open: () => Promise<T>): Promise<T> {
  const shared = globalThis as { [USERS]?: Map<string, FileUser[]> };
  shared[USERS] ??= new Map();
  const users = shared[USERS].get(file) ?? [];
  const released = users.map(async ({ load, opening }) => {
    const server = await opening;
    if (load < THIS_LOAD) await server?.close(0);
  });
  const opening = Promise.allSettled(released).then(open);
  const current = users.filter(({ load }) => load >= THIS_LOAD);
  shared[USERS].set(file, [...current, { load: THIS_LOAD, opening: opening.catch(() => undefined) }]);
  return opening;
}
