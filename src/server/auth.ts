import type { Auth, Config } from "../runtime/config/config.ts";
import type { Tenant } from "../runtime/config/identity.ts";
import { createLog, type Log } from "../runtime/process/log.ts";
import { ConfigError, Refusal } from "../schema/errors.ts";
import type { Awaitable } from "../util/async.ts";
import { createIdentifier } from "./identify.ts";

/** Says who a request is from, or throws a `Refusal`. */
export type Authenticate = (request: Request) => Awaitable<Auth>;

export const ANYONE: Auth = Object.freeze({ tenant: "default", canApprove: true });

/** Undefined if neither the startup module nor `HOOKLINE_API_KEYS` asks for any. With both, either lets a request in. */
export function createAuthenticator(auth: Config["auth"], log: Log = createLog()): Authenticate | undefined {
  const fromEnvironment = parseKeys(environment("HOOKLINE_API_KEYS"));
  if (auth === undefined && fromEnvironment.length === 0) return undefined;
  const keys = [...(typeof auth === "object" ? Object.entries(auth.apiKeys) : []), ...fromEnvironment];
  const identify = createIdentifier(log);

  return async (request) => {
    const given = presentedKey(request);
    let tenant: Tenant | null | undefined;
    // Every key is compared in full, so the time taken tells nothing of any of them.
    for (const [key, owner] of keys) if (sameKey(key, given ?? "")) tenant = owner;
    if (!tenant && typeof auth === "function") tenant = await ask(auth, request);
    if (!tenant) {
      throw new Refusal("unauthorized", given ? "the key is not valid" : "send a key as Authorization: Bearer <key>");
    }
    return identify(tenant);
  };
}

/** The bearer token, or else `x-api-key`, which is where Anthropic's clients put it. */
export function presentedKey({ headers }: Request): string | undefined {
  return /^Bearer +(\S+)$/i.exec(headers.get("authorization") ?? "")?.[1] ?? (headers.get("x-api-key") || undefined);
}

/** Hono handles only errors, and lets anything else that is thrown reach the platform, which may show it. */
async function ask(auth: Extract<Config["auth"], (request: Request) => unknown>, request: Request) {
  try {
    return await auth(request);
  } catch (thrown) {
    throw thrown instanceof Error ? thrown : new Error("auth threw something that is not an Error");
  }
}

function sameKey(key: string, given: string): boolean {
  let difference = key.length ^ given.length;
  for (let i = 0; i < given.length; i++) difference |= key.charCodeAt(i % key.length) ^ given.charCodeAt(i);
  return difference === 0;
}

function parseKeys(list: string | undefined): [key: string, tenant: string][] {
  const entries = (list ?? "").split(/[,\n]/).filter((entry) => entry.trim() !== "");
  return entries.map((entry, i) => {
    const [, key, tenant] = /^\s*(\S+)\s*:\s*([^:\s][^:]*?)\s*$/.exec(entry) ?? [];
    if (key && tenant) return [key, tenant];
    throw new ConfigError(`HOOKLINE_API_KEYS: entry ${i + 1} is not of the form key:tenant`);
  });
}

/** Read here rather than in the CLI, so that an app that embeds hookline is not left open by setting it. */
function environment(name: string): string | undefined {
  return (globalThis as { process?: { env?: Record<string, string | undefined> } }).process?.env?.[name];
}
