import type { JsonObject } from "./json.ts";
import type { Role } from "./terms.ts";

/** Who a run is for. With no `auth` configured, the tenant is `default`. */
export interface Auth {
  readonly tenant: string;
  readonly user?: string;
  /** With none, as with `admin`, the caller has the whole tenant. */
  readonly role?: Role;
  /** Whether the caller may decide other people's calls. Never true of the role `user`. */
  readonly canApprove: boolean;
  /** Whatever else `auth` knows, such as a token for tools to use. It is stored only sealed. */
  readonly claims?: JsonObject;
}

/** Who is asking. Every store method that a request can reach takes one, so no route can forget the owner. */
export interface Scope {
  readonly tenant: string;
  readonly user?: string;
  /** With none, as with `admin`, the scope is the whole tenant. */
  readonly role?: Role;
}

/** Whether the scope is one user's own threads. */
export function isConfined({ role }: Scope): boolean {
  return role === "user" || role === "approver";
}

/** Whether `scope` may read and change a thread of its tenant that has this owner, and the thread's runs. */
export function owns(scope: Scope, owner: string | null): boolean {
  return !isConfined(scope) || (owner !== null && owner === scope.user);
}
