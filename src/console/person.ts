// What a tab holds for whoever is signed in: their key, what they were writing, and the addresses in its history. None
// of it passes to the next person.

import { createContext } from "preact";
import { useContext, useLayoutEffect, useMemo } from "preact/hooks";
import { randomKey } from "../client/client.ts";
import type { Me } from "../schema/runs.ts";
import { useRedraw } from "./load.ts";
import { href, type Route, useRoute } from "./route.ts";
import { BASE_URL } from "./session.ts";

// sessionStorage lasts as long as the tab. If the browser refuses it or it is full, things last only until a reload.

const PREFIX = `hookline ${BASE_URL} `;

function readItem<T>(name: string): T | undefined {
  try {
    return JSON.parse(sessionStorage.getItem(PREFIX + name) ?? "");
  } catch {
    return undefined;
  }
}

function writeItem(name: string, value: unknown): void {
  try {
    sessionStorage.removeItem(PREFIX + name);
    if (value) sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {}
}

function clearItems(): void {
  try {
    for (const name of Object.keys(sessionStorage)) if (name.startsWith(PREFIX)) sessionStorage.removeItem(name);
  } catch {}
}

interface Login {
  key: string;
  /** Stands for the person if the key names no user. */
  id: string;
}

export function readLogin(): Login {
  return readItem("login") ?? { key: "", id: "" };
}

export class Person {
  readonly id: string;
  readonly #values = new Map<string, unknown>();
  readonly #changes = new EventTarget();

  constructor(id: string) {
    this.id = id;
  }

  read<T>(name: string): T | undefined {
    if (!this.#values.has(name)) this.#values.set(name, this.#hasTab() ? readItem(name) : undefined);
    return this.#values.get(name) as T | undefined;
  }

  /** Keeps a value for this page. `lasting` is the part of it that also survives a reload. */
  write(name: string, value: unknown, lasting = value): void {
    this.#values.set(name, value);
    if (this.#hasTab()) writeItem(name, lasting);
    this.#changes.dispatchEvent(new Event(name));
  }

  subscribe(name: string, listener: () => void): () => void {
    this.#changes.addEventListener(name, listener);
    return () => this.#changes.removeEventListener(name, listener);
  }

  /** Whether this person still has the tab. A request may be answered after its sender has signed out. */
  #hasTab(): boolean {
    return readItem("person") === this.id;
  }
}

let lastPerson: Person | undefined;

/** Gives the tab to whoever the server says is calling, and empties it first if it was someone else's. */
export function admit({ tenant, user }: Me, login: Login): Person {
  const id = JSON.stringify(user === null ? [tenant, null, login.id] : [tenant, user]);
  if (readItem("person") !== id) clearItems();
  writeItem("person", id);
  writeItem("login", login.key && { key: login.key, id: login.id });
  if (lastPerson?.id !== id) lastPerson = new Person(id);
  return lastPerson;
}

/** Empties the tab's storage when its key is refused. The drafts stay in memory, in case the same person signs in again. */
export function lock(): void {
  clearItems();
}

/** Signs out, and drops the drafts too. */
export function forget(): void {
  lock();
  lastPerson = undefined;
  history.replaceState(null, "", href("chat"));
}

export const PersonContext = createContext<Person>(undefined as never);

export function usePerson(): Person {
  return useContext(PersonContext);
}

export interface Stored<T> {
  get(): T;
  set(value: T, lasting?: unknown): void;
}

/** State that outlives its view. Both methods still work once the view is gone, and redraw any that took its place. */
export function useStored<T>(name: string, initial: T): Stored<T> {
  const person = usePerson();
  const redraw = useRedraw();
  useLayoutEffect(() => person.subscribe(name, redraw), [name]);
  return { get: () => person.read<T>(name) ?? initial, set: (value, lasting) => person.write(name, value, lasting) };
}

/**
 * The route, unless someone else left it in the history. A page cannot delete those entries, so each is signed by whoever
 * made it, and leads anyone else to a new chat.
 */
export function useOwnRoute(): Route {
  const { id } = usePerson();
  const signer = () => (typeof history.state === "string" ? /^(.*)\n/s.exec(history.state)?.[1] : undefined);
  const leave = () => void ((signer() ?? id) !== id && location.replace(href("chat")));

  // Both come before the address is read, since `popstate` precedes `hashchange`.
  useMemo(leave, []);
  useLayoutEffect(() => {
    addEventListener("popstate", leave);
    return () => removeEventListener("popstate", leave);
  }, []);

  const route = useRoute();
  useLayoutEffect(() => void (signer() ?? history.replaceState(`${id}\n${randomKey()}`, "")), [route]);
  return route;
}
