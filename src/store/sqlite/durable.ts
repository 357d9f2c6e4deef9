import { createStore } from "../rules.ts";
import type { Store } from "../store.ts";
import { oldestEntry } from "./audit.ts";
import { directDatabase, sqliteBackend } from "./backend.ts";
import { type Connection, type SqlValue, withFixedPlan } from "./connection.ts";
import { LARGE_COLUMNS, migrate, requireKnown, VERSION } from "./schema.ts";
import { type Session, startSession } from "./session.ts";

type Cell = string | number | ArrayBuffer | null;

/** What a store uses of a Durable Object's `ctx.storage`. */
export interface SqlStorage {
  sql: { exec(sql: string, ...values: SqlValue[]): { toArray(): Record<string, Cell>[]; rowsWritten: number } };
  transactionSync<T>(work: () => T): T;
}

interface Secrets {
  current: string;
  previous: string | undefined;
}

interface Retention {
  retentionMs?: number;
  auditMs?: number;
}

export interface DurableStore {
  store: Store;
  /** When a sweep will next have work, which is now while any run is running. Infinity if there is none to come. */
  nextDue(retention: Retention): number;
}

/**
 * Keeps runs in a Durable Object's SQLite. Each write is a transaction of its own: the platform syncs those of one turn
 * together, and lets no response or request out until it has. `onWork` is called in the same turn as any write that
 * leaves work for later, so an alarm that it sets is committed with that write.
 */
export function durableStore(storage: SqlStorage, secrets: Secrets, onWork: () => void): DurableStore {
  let session: Session | undefined;
  const backend = sqliteBackend(async () => {
    const opened = startSession(openDatabase(storage));
    const database = directDatabase(opened, secrets.current);
    session = opened;
    return {
      ...database,
      commit(work) {
        const committed = database.commit(work);
        if (opened.writing.size > 0) onWork();
        return committed;
      },
    };
  });
  return {
    store: createStore({
      ...backend,
      previousSecret: async () => secrets.previous,
      addAudit: (records) => backend.addAudit(records).then(onWork),
      forgetUser: (...user) => backend.forgetUser(...user).then(onWork),
    }),
    nextDue: (retention) => (session ? nextDue(session, retention) : Infinity),
  };
}

const DAY_MS = 24 * 60 * 60_000;

function nextDue({ db, writing, orphans }: Session, { retentionMs, auditMs }: Retention): number {
  if (writing.size + orphans.size > 0) return Date.now();
  const erasedOn = db.value<string>("SELECT min(day) FROM erased_usage");
  return Math.min(
    db.value<number>("SELECT min(expires_at) FROM runs WHERE expires_at IS NOT NULL") ?? Infinity,
    erasedOn === null ? Infinity : Date.parse(erasedOn) + DAY_MS,
    retentionMs === undefined ? Infinity : earliestIdle(db) + retentionMs + 1,
    auditMs === undefined ? Infinity : oldestEntry(db) + auditMs + 1,
  );
}

/** The time from which retention counts for the thread that has been idle the longest. */
function earliestIdle(db: Connection): number {
  const sql = `SELECT seq, created_at AS created, max(created_at, ifnull(ended_at, 0)) AS idle FROM runs
    WHERE seq > ? AND latest ORDER BY seq LIMIT 1`;
  const after = (seq: number) => db.get<{ seq: number; created: number; idle: number }>(sql, seq);
  let earliest = Infinity;
  for (let run = after(0); run && run.created < earliest; run = after(run.seq)) earliest = Math.min(earliest, run.idle);
  return earliest;
}

/*
 * A row may hold 2 MB. So of a value that is larger than a piece, its column holds an id and the first piece, and the
 * table `overflow` the others. Only such a column is larger than a piece. Triggers delete the pieces with their value.
 */

const PIECE_BYTES = 2 ** 20;
const ID_LENGTH = 36;

const dropPieces = (table: string, column: string, name: string, event: string) =>
  `CREATE TRIGGER IF NOT EXISTS ${table}_${name} AFTER ${event} ON ${table}
  WHEN octet_length(old.${column}) > ${PIECE_BYTES}
  BEGIN DELETE FROM overflow WHERE id = CAST(substr(old.${column}, 1, ${ID_LENGTH}) AS TEXT); END`;

function openDatabase(storage: SqlStorage): Connection {
  const db = connect(storage);
  db.exec(`CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY) STRICT;
    CREATE TABLE IF NOT EXISTS overflow (id TEXT NOT NULL, piece ANY NOT NULL) STRICT;
    CREATE INDEX IF NOT EXISTS overflow_by_id ON overflow (id)`);
  const triggers = Object.entries(LARGE_COLUMNS).flatMap(([table, column]) => [
    dropPieces(table, column, "deleted", "DELETE"),
    dropPieces(table, column, "updated", `UPDATE OF ${column}`),
  ]);
  const version = requireKnown(db.value<number>("SELECT max(version) FROM migrations") ?? 0, "this Durable Object");
  migrate(db, version, [...triggers, `INSERT INTO migrations VALUES (${VERSION})`].join(";"));
  return db;
}

function connect(storage: SqlStorage): Connection {
  const { sql } = storage;

  function run(text: string, ...values: SqlValue[]): void {
    if (!values.some(isLarge)) return void sql.exec(withFixedPlan(text), ...values);
    const rest: [id: string, piece: Piece][] = [];
    const heads = values.map((value) => {
      if (!isLarge(value)) return value;
      const id = crypto.randomUUID();
      const [head = "", ...pieces] = cut(value);
      for (const piece of pieces) rest.push([id, piece]);
      return typeof head === "string" ? id + head : concat([encoder.encode(id), head]);
    });
    storage.transactionSync(() => {
      if (sql.exec(withFixedPlan(text), ...heads).rowsWritten === 0) return;
      for (const row of rest) sql.exec("INSERT INTO overflow VALUES (?, ?)", ...row);
    });
  }

  function whole(cell: Cell): SqlValue {
    const head = cell instanceof ArrayBuffer ? new Uint8Array(cell) : cell;
    if (!isLarge(head)) return head;
    const start = head.slice(0, ID_LENGTH);
    const id = typeof start === "string" ? start : new TextDecoder().decode(start);
    const rows = sql.exec("SELECT piece FROM overflow WHERE id = ? ORDER BY rowid", id).toArray();
    const pieces = [head.slice(ID_LENGTH), ...rows.map(({ piece }) => whole(piece ?? null))];
    return typeof head === "string" ? pieces.join("") : concat(pieces as Uint8Array[]);
  }

  function all<Row>(text: string, ...values: SqlValue[]): Row[] {
    // A caller may ask for an id of any length. No stored key is as long as a piece, so that much finds nothing either.
    const keys = values.map((value) => (isLarge(value) ? (cut(value)[0] as Piece) : value));
    const rows: Record<string, Cell | SqlValue>[] = sql.exec(withFixedPlan(text), ...keys).toArray();
    for (const row of rows) for (const column in row) row[column] = whole(row[column] as Cell);
    return rows as Row[];
  }

  return {
    exec: (text) => void sql.exec(text),
    run,
    runLast: run,
    all,
    get: (text, ...values) => all(text, ...values)[0] as never,
    value: (text, ...values) => (Object.values(all<object>(text, ...values)[0] ?? {})[0] ?? null) as never,
    transaction: (work) => storage.transactionSync(work),
    close() {},
  };
}

type Piece = string | Uint8Array;

const encoder = new TextEncoder();

/** How much of the start of a value fits in a piece. Text is never cut inside a character. */
function fitting(value: Piece): number {
  if (typeof value !== "string") return Math.min(value.length, PIECE_BYTES);
  return value.length * 3 <= PIECE_BYTES ? value.length : encoder.encodeInto(value, new Uint8Array(PIECE_BYTES)).read;
}

const isLarge = (value: SqlValue): value is Piece =>
  value !== null && typeof value !== "number" && fitting(value) < value.length;

function cut(value: Piece): Piece[] {
  const pieces: Piece[] = [];
  for (let start = 0; start < value.length; ) {
    const ahead = value.slice(start, start + PIECE_BYTES + 1);
    const piece = ahead.slice(0, fitting(ahead));
    pieces.push(piece);
    start += piece.length;
  }
  return pieces;
}

function concat(pieces: Uint8Array[]): Uint8Array {
  const bytes = new Uint8Array(pieces.reduce((length, piece) => length + piece.length, 0));
  let end = 0;
  for (const piece of pieces) {
    bytes.set(piece, end);
    end += piece.length;
  }
  return bytes;
}
