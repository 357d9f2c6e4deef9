import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { memoryStore, type Store } from "hookline";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { bytesIn } from "../support/app.ts";
import type { Databases } from "../support/postgres.ts";
import { seeded } from "../support/random.ts";
import { dumpPostgres } from "../support/stores.ts";
import { type Case, drawCase } from "./case.ts";
import { Client } from "./client.ts";
import { converse } from "./conversation.ts";
import { drawFault, type Fault } from "./faults.ts";
import { INVARIANTS } from "./invariants.ts";
import { Scene } from "./scene.ts";
import { Server } from "./server.ts";
import { SITUATIONS } from "./situations.ts";
import { survey } from "./survey.ts";

const FAULTS_PER_CASE = 4;

export interface Playing {
  case: Case;
  /** Undefined for a case's first playing, and if the fault's moment never came. */
  fault: Fault | undefined;
  /** One line for each invariant that was broken. */
  breaches: string[];
  /** The names of the `SITUATIONS` that it came to. */
  reached: string[];
}

/**
 * Plays a case once as it is, to find its moments, and then again with each of a few faults at one of those.
 * `HOOKLINE_SECRET` must be set. Without `postgres`, its share of the cases goes to SQLite.
 */
export async function playCase(seed: number, number: number, postgres?: Databases): Promise<Playing[]> {
  const drawn = drawCase(seed, number);
  const database = await databaseFor(drawn, postgres);
  try {
    const clean = new Scene(drawn, 0);
    const playings = [await play(clean, database)];
    for (let i = 1; i <= FAULTS_PER_CASE && clean.moments.visits.size > 0; i++) {
      const fault = drawFault(
        seeded(seed, `case ${number} fault ${i}`),
        clean.moments.visits,
        drawn.resume || drawn.defers,
      );
      playings.push(await play(new Scene(drawn, i, fault), database));
    }
    return playings;
  } finally {
    database.remove?.();
  }
}

/** What went wrong, and how to see it again. */
export function describeBreaches({ case: drawn, fault, breaches }: Playing): string[] {
  if (breaches.length === 0) return [];
  const again = `SEED=${drawn.seed} CASE=${drawn.number} npm test -- test/property`;
  return [[again, ...breaches, `fault: ${JSON.stringify(fault)}`, `case: ${JSON.stringify(drawn)}`].join("\n  ")];
}

async function play(scene: Scene, database: Database): Promise<Playing> {
  const server = new Server(scene, database.open);
  const client = new Client(scene, server);
  const breaches: string[] = [];
  try {
    await server.restart();
    await converse(scene, client, server);
    const surveyed = await survey(scene, client);
    // A case's playings share a database, so the last one reads it for all.
    if (scene.playing === FAULTS_PER_CASE) scene.rest.push((await database.dump?.()) ?? "");
    for (const [name, check] of Object.entries(INVARIANTS)) {
      const [breach] = check(scene, surveyed);
      if (breach !== undefined) breaches.push(`${name}: ${breach}`);
    }
  } catch (error) {
    breaches.push(`the conversation can be had: ${error}`);
  }
  await server.stop();
  const reached = Object.keys(SITUATIONS).filter((name) => SITUATIONS[name]!(scene));
  return { case: scene.case, fault: scene.moments.struck ? scene.moments.fault : undefined, breaches, reached };
}

interface Database {
  open(): Store;
  dump?(): Promise<string> | string;
  remove?(): void;
}

async function databaseFor({ store }: Case, postgres: Databases | undefined): Promise<Database> {
  if (store === "memory") {
    const memory = memoryStore();
    return { open: () => memory };
  }
  if (store === "postgres" && postgres) {
    const url = await postgres.migratedDatabase();
    return { open: () => postgresStore(url), dump: () => dumpPostgres(url) };
  }
  const folder = mkdtempSync(join(tmpdir(), "hookline-"));
  return {
    open: () => sqliteStore(join(folder, "db")),
    dump: () => bytesIn(folder).replace(/\0+/g, "\0"),
    remove: () => rmSync(folder, { recursive: true }),
  };
}
