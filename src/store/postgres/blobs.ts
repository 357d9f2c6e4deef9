import { groupQueue, PART_SIZE } from "../parts.ts";
import type { Store } from "../store.ts";
import type { Pool } from "./pool.ts";
import { digestOf, seqOfRun, toKey } from "./sql.ts";

/** Bytes that a statement gets in one binary value beside its JSON. Postgres would take seconds to read a file out of JSON. */
export class Attachments {
  readonly pieces: Uint8Array[] = [];
  length = 0;

  /** Gives the place of these bytes, for the JSON to refer to. */
  add(bytes: Uint8Array): { start: number; length: number } {
    const start = this.length;
    this.pieces.push(bytes);
    this.length += bytes.length;
    return { start, length: bytes.length };
  }
}

/**
 * Stores the `blobs` of the rows of `owned`, whose bytes are in `$6` from `base` on.
 * A blob's count of runs changes under its row's lock, so a deletion either sees this run or has removed the row.
 * Both take those locks in order of id. `given` meets `linked` by grouping, since a join may be planned as quadratic.
 */
export const ADD_BLOBS: string = `given AS MATERIALIZED (
    SELECT seq, digest, base + start AS start, length, ${digestOf("tenant_key, owner_key, digest")} AS blob
    FROM owned, json_to_recordset(blobs) AS (digest text, start integer, length integer)
  ), linked AS (
    INSERT INTO hookline_run_blobs SELECT seq, digest, blob FROM given ON CONFLICT DO NOTHING RETURNING blob
  ), blobs AS (
    INSERT INTO hookline_blobs AS blobs
    SELECT blob, runs, substring($6::bytea, start + 1, length) FROM (
      SELECT blob, sum(links) AS runs, min(start) AS start, min(length) AS length
      FROM (SELECT blob, 0 AS links, start, length FROM given UNION ALL SELECT blob, 1, NULL, NULL FROM linked) AS merged
      GROUP BY blob HAVING sum(links) > 0 ORDER BY blob
    ) AS counted
    ON CONFLICT (id) DO UPDATE SET runs = blobs.runs + excluded.runs
  )`;

export async function runWithBlob(
  pool: Pool,
  tenant: string,
  owner: string | null,
  digest: string,
): Promise<string | null> {
  const [row] = await pool.query<{ id: string }>(
    `SELECT id FROM hookline_runs WHERE seq = (
      SELECT max(run) FROM hookline_run_blobs WHERE blob = ${digestOf("$1::text, $2::text, $3::text")}
    )`,
    toKey(tenant),
    owner && toKey(owner),
    digest,
  );
  return row?.id ?? null;
}

/** Most blobs fit in their first piece, which is small so that many share a statement. */
const FIRST_PIECE = 8 * 1024;

const READ_PIECES = `
  SELECT octet_length(bytes) AS total, substring(bytes, start + 1, size) AS bytes
  FROM ROWS FROM (json_to_recordset($1::text::json) AS (id text, digest text, start integer, size integer))
    WITH ORDINALITY AS wanted
  LEFT JOIN LATERAL (
    SELECT bytes FROM hookline_blobs WHERE id = (
      SELECT blob FROM hookline_run_blobs WHERE run = ${seqOfRun("wanted.id")} AND digest = wanted.digest
    ) OFFSET 0
  ) AS blobs ON true ORDER BY ordinality`;

/** `total` is the length of the whole blob. Both are null if there is none. */
interface Piece {
  total: number | null;
  bytes: Uint8Array | null;
}

/**
 * Reads blobs in pieces, one statement at a time. So the files of a thread, however many or large, take one connection,
 * and other readers take turns with them.
 */
export function blobReader(pool: Pool): Store["blob"] {
  type Wanted = { id: string; digest: string; start: number; size: number } & PromiseWithResolvers<Piece>;
  const ask = groupQueue<Wanted>(2 * PART_SIZE, queueMicrotask, async (group, waiting) => {
    try {
      const pieces = await pool.query<Piece>(READ_PIECES, JSON.stringify(group, ["id", "digest", "start", "size"]));
      for (const [i, piece] of pieces.entries()) group[i]?.resolve(piece);
    } catch (error) {
      // Those behind would each wait as long again for the same failure.
      for (const { reject } of [...group, ...waiting.splice(0)]) reject(error);
    }
  });

  function read(runId: string, digest: string, start: number, size: number): Promise<Piece> {
    const answer = Promise.withResolvers<Piece>();
    ask({ id: toKey(runId), digest: toKey(digest), start, size, ...answer });
    return answer.promise;
  }

  return async (runId, digest) => {
    let { total, bytes } = await read(runId, digest, 0, FIRST_PIECE);
    const blob = new Uint8Array(total ?? 0);
    for (let start = 0; bytes; { bytes } = await read(runId, digest, start, Math.min(PART_SIZE, blob.length - start))) {
      blob.set(bytes, start);
      start += bytes.length;
      if (start === blob.length) return blob;
    }
    return null;
  };
}
