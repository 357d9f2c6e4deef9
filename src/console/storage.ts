import { BASE_URL } from "./session.ts";

// What lasts as long as the tab: the key, and drafts. Where storage is refused or full, it lasts as long as the page.

const PREFIX = `hookline ${BASE_URL} `;
const inPage = new Map<string, unknown>();

export function recall<T>(name: string): T | undefined {
  if (inPage.has(name)) return inPage.get(name) as T;
  try {
    return JSON.parse(sessionStorage.getItem(PREFIX + name) ?? "");
  } catch {
    return undefined;
  }
}

/** `stored` is the part of the value that can outlast a reload. */
export function remember(name: string, value: unknown, stored = value): void {
  inPage.set(name, value);
  try {
    sessionStorage.removeItem(PREFIX + name);
    if (stored) sessionStorage.setItem(PREFIX + name, JSON.stringify(stored));
  } catch {}
}

export function forgetAll(): void {
  inPage.clear();
  try {
    for (const name of Object.keys(sessionStorage)) if (name.startsWith(PREFIX)) sessionStorage.removeItem(name);
  } catch {}
}
