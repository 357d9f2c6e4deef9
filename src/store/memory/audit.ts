import type { AuditEntry, AuditQuery } from "../../schema/audit.ts";
import type { Page } from "../../schema/runs.ts";
import { addRules, auditPage, boundsOf, newestFirst } from "../audit.ts";
import type { AuditRecord } from "../store.ts";

/** Past this many entries, the oldest are forgotten. */
const MAX_ENTRIES = 20_000;

interface Row {
  seq: number;
  at: number;
  tenant: string;
  /** It is replaced, never changed. */
  entry: AuditEntry;
}

const threadKey = (tenant: string, threadId: string | null): string => JSON.stringify([tenant, threadId]);

/** A memory store's audit log. */
export class MemoryAudit {
  /** By id, in the order that they came. */
  readonly #rows = new Map<string, Row>();
  /** Those that have a reason, by `threadKey`. */
  readonly #withReasons = new Map<string, Set<Row>>();
  #lastSeq = 0;

  add(records: readonly AuditRecord[]): void {
    for (const { tenant, ...entry } of records) {
      const known = this.#rows.get(entry.id);
      if (!known) this.#insert({ seq: ++this.#lastSeq, at: Date.parse(entry.at), tenant, entry });
      else if (entry.count !== undefined) {
        const rules = addRules(known.entry.rules, entry.rules);
        known.entry = { ...known.entry, count: (known.entry.count ?? 0) + entry.count, ...(rules && { rules }) };
      }
    }
  }

  page(tenant: string, query: AuditQuery): Page<AuditEntry> {
    const { first, before } = boundsOf(query);
    const isInPage = (row: Row) => row.tenant === tenant && row.at >= first && newestFirst(before, row) < 0;
    return auditPage([...this.#rows.values()].filter(isInPage).sort(newestFirst), query, ({ entry }) => entry);
  }

  removeReasons(tenant: string, threadId: string): void {
    if (this.#withReasons.size === 0) return;
    for (const row of this.#withReasons.get(threadKey(tenant, threadId)) ?? []) this.#removeReason(row);
  }

  anonymise(tenant: string, user: string): void {
    for (const row of this.#rows.values()) {
      if (row.tenant !== tenant || row.entry.user !== user) continue;
      this.#removeReason(row);
      row.entry = { ...row.entry, user: null, ...(row.entry.by === user && { by: null }) };
    }
  }

  prune(time: number): void {
    this.#deleteWhile(({ at }) => at < time);
  }

  #insert(row: Row): void {
    const { id, threadId, reason } = row.entry;
    this.#rows.set(id, row);
    if (reason !== undefined) {
      const key = threadKey(row.tenant, threadId);
      this.#withReasons.set(key, (this.#withReasons.get(key) ?? new Set<Row>()).add(row));
    }
    this.#deleteWhile(() => this.#rows.size > MAX_ENTRIES);
  }

  #deleteWhile(isDue: (oldest: Row) => boolean): void {
    for (const [id, row] of this.#rows) {
      if (!isDue(row)) return;
      this.#removeReason(row);
      this.#rows.delete(id);
    }
  }

  #removeReason(row: Row): void {
    const { reason: _, ...entry } = row.entry;
    row.entry = entry;
    const key = threadKey(row.tenant, entry.threadId);
    const rows = this.#withReasons.get(key);
    if (rows?.delete(row) && rows.size === 0) this.#withReasons.delete(key);
  }
}
