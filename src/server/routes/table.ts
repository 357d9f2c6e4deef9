import type { Route } from "../route.ts";
import { CONSOLE_ROUTES } from "./console.ts";
import { PEOPLE_ROUTES } from "./people.ts";
import { PROTOCOL_ROUTES } from "./protocols.ts";
import { RUN_ROUTES } from "./runs.ts";
import { STATUS_ROUTES } from "./status.ts";
import { THREAD_ROUTES } from "./threads.ts";

/** Every route, under its tag. The app serves this table, and openapi.yaml is written from it. */
export const TABLE: { name: string; description: string; routes: Route[] }[] = [
  { name: "Runs", description: "Start, follow, approve and cancel runs.", routes: RUN_ROUTES },
  { name: "Threads", description: "Conversations, as they were published.", routes: THREAD_ROUTES },
  {
    name: "People",
    description: "Who is calling, what they have spent and decided, and their data.",
    routes: PEOPLE_ROUTES,
  },
  { name: "Protocols", description: "The same runs, for existing chat clients.", routes: PROTOCOL_ROUTES },
  {
    name: "Server",
    description: "What the server serves, and how it is doing.",
    routes: [...STATUS_ROUTES, ...CONSOLE_ROUTES],
  },
];

/** These paths need a key whatever the table says, so that a new route cannot be left open by mistake. */
export const KEYED: readonly string[] = ["/v1/*", "/metrics"];

export const needsKey = (path: string): boolean => KEYED.some((keyed) => path.startsWith(keyed.replace("*", "")));

/** The paths that need no key. */
export const PUBLIC: readonly string[] = [
  ...STATUS_ROUTES.map(({ path }) => path).filter((path) => !needsKey(path)),
  "/console/*",
];
