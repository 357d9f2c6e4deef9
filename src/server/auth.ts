import type { Config } from "../runtime/config/config.ts";
import { copyClaims, IDENTITY_KEYS, type Identity, type Tenant, TenantShape } from "../runtime/config/identity.ts";
import { createLog, type Log } from "../runtime/process/log.ts";
import { ConfigError, Refusal } from "../schema/errors.ts";
import { isRecord } from "../schema/json.ts";
import type { Auth } from "../schema/scope.ts";
import { Role } from "../schema/terms.ts";
import type { Awaitable } from "../util/async.ts";

/** Says who a request is from, or throws a `Refusal`. */
export type Authenticate = (request: Request) => Awaitable<Auth>;

export const ANYONE: Auth = Object.freeze({ tenant: "default", canApprove: true });

/**
 * Gives undefined if neither the startup module nor `HOOKLINE_API_KEYS` sets up auth. If both do, a request needs to
 * satisfy only one of them.
 */
export function createAuthenticator(
  auth: Config["auth"],
  log: Log = createLog(),
  listed = environment("HOOKLINE_API_KEYS"),
): Authenticate | undefined {
  const fromEnvironment = parseKeys(listed);
  if (auth === undefined && fromEnvironment.length === 0) return undefined;
  const keys = [...(typeof auth === "object" ? Object.entries(auth.apiKeys) : []), ...fromEnvironment];
  const warn = warnOnce((message) => log("warn", message));
  const identify = createIdentifier(log, warn);

  return async (request) => {
    const given = presentedKey(request);
    let tenant: Tenant | null | undefined;
    // Every key is compared in full, so the time taken reveals nothing about any of them.
    for (const [key, owner] of keys) if (sameKey(key, given ?? "")) tenant = owner;
    if (!tenant && typeof auth === "function") {
      warners.set(request, warn);
      tenant = await callAuth(auth, request);
    }
    if (!tenant) {
      throw new Refusal("unauthorized", given ? "the key is not valid" : "send a key as Authorization: Bearer <key>");
    }
    return identify(tenant);
  };
}

type Warn = (message: string) => void;

function warnOnce(write: Warn): Warn {
  const warned = new Set<string>();
  return (message) => {
    if (!warned.has(message)) write(message);
    warned.add(message);
  };
}

const warners = new WeakMap<Request, Warn>();
const warnOnConsole = warnOnce((message) => console.warn(`hookline: ${message}`));

/** For an `auth`: warns once in the log of the server that got this request, or on the console if none did. */
export function warnAbout(request: Request, message: string): void {
  (warners.get(request) ?? warnOnConsole)(message);
}

/** The bearer token, or else `x-api-key`, which is where Anthropic's clients put it. */
export function presentedKey({ headers }: Request): string | undefined {
  return /^Bearer +(\S+)$/i.exec(headers.get("authorization") ?? "")?.[1] ?? (headers.get("x-api-key") || undefined);
}

/**
 * Hono's error handler gets only an `Error`. Anything else that is thrown would reach the platform, which may show it.
 */
async function callAuth(auth: Extract<Config["auth"], (request: Request) => unknown>, request: Request) {
  try {
    return await auth(request);
  } catch (thrown) {
    throw thrown instanceof Error ? thrown : new Error("auth threw something that is not an Error");
  }
}

/** The work depends on the length of `key` alone, so a caller cannot size it. */
function sameKey(key: string, given: string): boolean {
  let difference = key.length ^ given.length;
  for (let i = 0; i < key.length; i++) difference |= key.charCodeAt(i) ^ given.charCodeAt(i % given.length);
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

/** The variable is read here rather than in the CLI, so that it also protects an app that embeds hookline. */
function environment(name: string): string | undefined {
  return (globalThis as { process?: { env?: Record<string, string | undefined> } }).process?.env?.[name];
}

const NO_ROLE = 'auth gave a user with no role, who has the whole tenant. Give role: "user", "approver" or "admin"';
const UNKNOWN_KEY = `auth gave a key that is none of ${IDENTITY_KEYS.join(", ")}. It is ignored, so check its spelling`;
const UNKNOWN_ROLE = 'auth gave a role other than "user", "approver" or "admin". It counts as "user"';

/**
 * Turns the result of `auth` into the `Auth` that hooks, tools and routes see. A result that is not a valid identity
 * fails the request.
 */
function createIdentifier(log: Log, warn: Warn): (given: unknown) => Auth {
  return (given) => {
    const checked = TenantShape.safeParse(given);
    if (!checked.success) {
      const cause = checked.error.issues.map(({ path, message }) => [...path, message].join(": ")).join("; ");
      log("error", "auth gave an identity that is not valid", { cause });
      throw new Refusal("internal_error", "auth gave an identity that is not valid; see the server's log");
    }
    const identity: Identity = typeof checked.data === "string" ? { tenant: checked.data } : checked.data;
    const { role: givenRole, claims, canApprove = true, ...who } = identity;
    const role = givenRole === undefined ? undefined : (Role.options.find((known) => known === givenRole) ?? "user");
    if (isRecord(given) && Object.keys(given).some((key) => !IDENTITY_KEYS.includes(key))) warn(UNKNOWN_KEY);
    if (role !== givenRole) warn(UNKNOWN_ROLE);
    if (!role && who.user !== undefined) warn(NO_ROLE);
    return Object.freeze({
      ...who,
      ...(role && { role }),
      canApprove: canApprove && role !== "user",
      ...(claims && { claims: copyClaims(claims) }),
    });
  };
}
