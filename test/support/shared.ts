// What all test files share. global-setup.ts makes each thing once, when a test first asks for it.
import { inject } from "vitest";
import type { Databases } from "./postgres.ts";

async function ask(job: string): Promise<string> {
  const response = await fetch(new URL(job, inject("sharedUrl")));
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

/** The one Postgres. A test that stops the server, or reads its log, starts its own with `startPostgres`. */
export const sharedPostgres: Databases = {
  freshDatabase: () => ask("freshDatabase"),
  migratedDatabase: () => ask("migratedDatabase"),
};

/** So that the tests see the console's source as it is now, not as it was at `npm ci`. */
export async function buildConsole(): Promise<void> {
  await ask("buildConsole");
}
