import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { type Client, createClient } from "../client/client.ts";
import type { AgentInfo, Me, Page } from "../schema/runs.ts";

export interface Session {
  client: Client;
  /** Includes the internal agents. */
  agents: AgentInfo[];
  me: Me;
  /** Whether the caller has the whole tenant, and not only their own threads. */
  isAdmin: boolean;
  hasKey: boolean;
}

/** This script is served from `console/`, just below wherever the app is mounted. */
export const BASE_URL: string = import.meta.url.replace(/console\/[^/]*$/, "");

export const SessionContext = createContext<Session>(undefined as never);

export function useSession(): Session {
  return useContext(SessionContext);
}

export function connect(apiKey: string, onUnauthorized: () => void): Client {
  return createClient({
    baseUrl: BASE_URL,
    apiKey,
    // Each view tries again by itself, and a person who sends or decides should hear at once that the server is away.
    reconnect: { attempts: 0 },
    async fetch(request) {
      const response = await fetch(request);
      if (response.status === 401) onUnauthorized();
      return response;
    },
  });
}

export async function readSession(client: Client, hasKey: boolean, signal: AbortSignal): Promise<Session> {
  const me = await client.me({ signal });
  const { data: agents } = await client.listAgents({ internal: true, signal });
  return { client, agents, me, isAdmin: me.role === null || me.role === "admin", hasKey };
}

/** Reads a paged list from its start: all of it, or its first `most` entries. */
export async function readPages<T>(
  list: (query: { limit: number; cursor?: string }) => Promise<Page<T>>,
  most = Infinity,
): Promise<T[]> {
  const all: T[] = [];
  let cursor: string | undefined;
  do {
    const page = await list({ limit: Math.min(1000, most - all.length), cursor });
    all.push(...page.data);
    cursor = page.nextCursor ?? undefined;
  } while (cursor && all.length < most);
  return all;
}
