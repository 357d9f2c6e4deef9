import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { useLoad } from "./load.ts";
import { Await } from "./parts/states.tsx";
import { connect, SessionContext, storedKey, storeKey } from "./session.ts";
import { Shell } from "./shell.tsx";
import { SignIn } from "./views/sign-in.tsx";

/** Finds out whether the server wants a key by asking it for its agents. */
export function App(): JSX.Element {
  const [login, setLogin] = useState(() => ({ key: storedKey(), refused: false }));
  const client = useMemo(() => {
    storeKey(login.refused ? "" : login.key);
    return connect(login.key, () => setLogin((last) => (last === login ? { ...login, refused: true } : last)));
  }, [login]);
  const session = useLoad(async (signal) => {
    if (login.refused) return undefined;
    return { client, agents: (await client.listAgents({ signal })).data, hasKey: login.key !== "" };
  }, client);

  if (login.refused) return <SignIn rejected={login.key !== ""} onKey={(key) => setLogin({ key, refused: false })} />;
  return (
    <Await loaded={session}>
      {(value) => (
        <SessionContext.Provider value={value}>
          <Shell onSignOut={() => setLogin({ key: "", refused: true })} />
        </SessionContext.Provider>
      )}
    </Await>
  );
}
