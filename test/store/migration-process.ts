// Migrates a database, and kills itself once it has parsed so many rows.
import { sqliteStore } from "../../src/sqlite.ts";

const store = sqliteStore(process.argv[2]!);
let left = Number(process.argv[3]);
const { parse } = JSON;
JSON.parse = (text) => {
  if (--left === 0) process.kill(process.pid, "SIGKILL");
  return parse(text);
};
await store.open(() => {});
