import type { Auth } from "../runtime/config/config.ts";
import { copyClaims, type Identity, TenantShape } from "../runtime/config/identity.ts";
import type { Log } from "../runtime/process/log.ts";
import { Refusal } from "../schema/errors.ts";
import { Role } from "../schema/terms.ts";

const NO_ROLE = 'auth gave a user with no role, who has the whole tenant. Give role: "user", "approver" or "admin"';
const UNKNOWN_ROLE = 'auth gave a role other than "user", "approver" or "admin". It counts as "user"';

/** Turns what `auth` gave into what hooks, tools and routes see. What is not an identity lets nobody in. */
export function createIdentifier(log: Log): (given: unknown) => Auth {
  const warned = new Set<string>();
  const warnOnce = (msg: string) => {
    if (!warned.has(msg)) log("warn", msg);
    warned.add(msg);
  };

  return (given) => {
    const checked = TenantShape.safeParse(given);
    if (!checked.success) {
      const cause = checked.error.issues.map(({ path, message }) => [...path, message].join(": ")).join("; ");
      log("error", "auth gave an identity that is not valid", { cause });
      throw new Refusal("internal_error", "auth gave an identity that is not valid; see the server's log");
    }
    const identity: Identity = typeof checked.data === "string" ? { tenant: checked.data } : checked.data;
    const { role: named, claims, canApprove = true, ...who } = identity;
    const role = named === undefined ? undefined : (Role.options.find((known) => known === named) ?? "user");
    if (role !== named) warnOnce(UNKNOWN_ROLE);
    if (!role && who.user !== undefined) warnOnce(NO_ROLE);
    return Object.freeze({
      ...who,
      ...(role && { role }),
      canApprove: canApprove && role !== "user",
      ...(claims && { claims: copyClaims(claims) }),
    });
  };
}
