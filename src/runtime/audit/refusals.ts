import { newAuditId } from "../../schema/ids.ts";
import type { AuditRecord } from "../../store/store.ts";

/** How many entries one user's refused requests may add in an hour, and how many a tenant's. */
const MAX_FOR_USER = 60;
const MAX_FOR_TENANT = 1000;
const HOUR_MS = 3_600_000;

/**
 * A refused request costs its sender nothing, so it must not be able to fill the audit log. Past a quota, such requests
 * are only counted: in one entry for their user, hook and agent, and past the tenant's quota with no user.
 */
export class RefusalQuota {
  #hour = 0;
  /** How many entries have been added in this hour, by tenant and by user. */
  readonly #added = new Map<string, number>();
  /** The ids of this hour's entries that only count. */
  readonly #counters = new Map<string, string>();

  /** Gives what to store for an entry of a refused request. */
  admit(record: AuditRecord): AuditRecord {
    const hour = Math.floor(Date.now() / HOUR_MS);
    if (hour !== this.#hour) for (const map of [this.#added, this.#counters]) map.clear();
    this.#hour = hour;

    const { tenant, agent, hook, point, action, enforced, at } = record;
    const [ofTenant, ofUser] = [JSON.stringify([tenant]), JSON.stringify([tenant, record.user])];
    const isTenantFull = (this.#added.get(ofTenant) ?? 0) >= MAX_FOR_TENANT;
    if (!isTenantFull && (this.#added.get(ofUser) ?? 0) < MAX_FOR_USER) {
      this.#count(ofTenant, ofUser);
      return record;
    }

    const counted = { tenant, user: isTenantFull ? null : record.user, agent, hook, point, action, enforced };
    const key = JSON.stringify(counted);
    if (!this.#counters.has(key)) {
      this.#counters.set(key, newAuditId());
      this.#count(ofTenant);
    }
    return { id: this.#counters.get(key) as string, at, ...counted, runId: null, threadId: null, count: 1 };
  }

  #count(...keys: string[]): void {
    for (const key of keys) this.#added.set(key, (this.#added.get(key) ?? 0) + 1);
  }
}
