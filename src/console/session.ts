import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Client } from "../client/api.ts";
import { createClient } from "../client/client.ts";
import type { AgentInfo, Page } from "../schema/runs.ts";

export interface Session {
  client: Client;
  agents: AgentInfo[];
  hasKey: boolean;
}

/** This script is served from `console/`, just below wherever the app is mounted. */
export const BASE_URL: string = import.meta.url.replace(/console\/[^/]*$/, "");

export const SessionContext = createContext<Session>(undefined as never);

export function useSession(): Session {
  return useContext(SessionContext);
}

const KEY_NAME = `hookline key ${BASE_URL}`;

/** The key lasts as long as the tab. Where storage is refused, it lasts as long as the page. */
export function storedKey(): string {
  try {
    return sessionStorage.getItem(KEY_NAME) ?? "";
  } catch {
    return "";
  }
}

export function storeKey(key: string): void {
  try {
    if (key) sessionStorage.setItem(KEY_NAME, key);
    else sessionStorage.removeItem(KEY_NAME);
  } catch {}
}

export function connect(apiKey: string, onUnauthorized: () => void): Client {
  return createClient({
    baseUrl: BASE_URL,
    apiKey,
    async fetch(request) {
      // A decision's request drives the resumed run, which would be cancelled if closing the tab dropped it.
      const response = await fetch(request, { keepalive: request.url.includes("/approvals/") });
      if (response.status === 401) onUnauthorized();
      return response;
    },
  });
}

export async function allPages<T>(list: (query: { limit: number; cursor?: string }) => Promise<Page<T>>): Promise<T[]> {
  const all: T[] = [];
  let cursor: string | undefined;
  do {
    const page = await list({ limit: 1000, cursor });
    all.push(...page.data);
    cursor = page.nextCursor ?? undefined;
  } while (cursor);
  return all;
}
