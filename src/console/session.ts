import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Client } from "../client/client.ts";
import { createClient } from "../client/client.ts";
import type { AgentInfo, Me, Page } from "../schema/runs.ts";

export interface Session {
  client: Client;
  /** Internal ones too. */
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

/** A list from its start: all of it, or the pages that hold its first `most`. */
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
