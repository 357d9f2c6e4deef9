import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { useLoad } from "./load.ts";
import { Await } from "./parts/states.tsx";
import { connect, readSession, SessionContext } from "./session.ts";
import { Shell } from "./shell.tsx";
import { forgetAll, recall, remember } from "./storage.ts";
import { SignIn } from "./views/sign-in.tsx";

/** A restart may bring other agents, or another role. */
const SESSION_POLL_MS = 10_000;

/** Finds out whether the server wants a key by asking it who is calling. */
export function App(): JSX.Element {
  const [login, setLogin] = useState(() => ({ key: recall<string>("key") ?? "", refused: false }));
  const client = useMemo(() => {
    remember("key", login.refused ? "" : login.key);
    return connect(login.key, () => setLogin((last) => (last === login ? { ...login, refused: true } : last)));
  }, [login]);
  const session = useLoad(
    async (signal) => (login.refused ? undefined : readSession(client, login.key !== "", signal)),
    client,
    { everyMs: SESSION_POLL_MS },
  );

  function signOut(): void {
    forgetAll();
    setLogin({ key: "", refused: true });
  }

  if (login.refused) return <SignIn rejected={login.key !== ""} onKey={(key) => setLogin({ key, refused: false })} />;
  // Once there is a session, each view reports an outage for itself.
  if (!session.value) return <Await loaded={session}>{() => null}</Await>;
  return (
    <SessionContext.Provider value={session.value}>
      <Shell onSignOut={signOut} />
    </SessionContext.Provider>
  );
}
