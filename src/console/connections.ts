// Over HTTP/1.1 a browser opens six connections to a server, for all of its tabs together. Once those are held, every
// request waits. So only two streams stay open, and the others take turns at a third connection.

const OPEN_STREAMS = 2;
const TURN_MS = 400;

/** Calls `read` with a signal that ends its turn, if it cannot have a connection to itself. Says whether it finished. */
export async function takeTurn(signal: AbortSignal, read: (signal: AbortSignal) => Promise<void>): Promise<boolean> {
  const readAll = () => read(signal).then(() => true);
  function readBriefly(): Promise<boolean> {
    const turn = AbortSignal.timeout(TURN_MS);
    return read(AbortSignal.any([signal, turn])).then(
      () => true,
      (error) => (error === turn.reason ? false : Promise.reject(error)),
    );
  }

  // A page served over plain HTTP has no locks.
  const { locks } = navigator;
  if (!locks) return document.hasFocus() ? readAll() : readBriefly();
  for (let i = 0; i < OPEN_STREAMS; i++) {
    if (await locks.request(`hookline stream ${i}`, { ifAvailable: true }, (lock) => lock && readAll())) return true;
  }
  return locks.request("hookline turn", { signal }, readBriefly);
}
