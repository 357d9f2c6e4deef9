// Stands in for a full disk by lowering its own limit on the size of a file, and prints what the store then holds.
import { execFileSync } from "node:child_process";
import { sqliteStore } from "../../src/sqlite.ts";
import { allFrames, itemsOf, line, message, say, start, write } from "./fixtures.ts";

const limitFiles = (size: string) => execFileSync("prlimit", [`--pid=${process.pid}`, `--fsize=${size}:`]);
process.on("SIGXFSZ", () => {});

const store = sqliteStore(process.argv[2]!);
await store.open(() => {});
const record = await start(store);
await say(store, record, 1, "a");

limitFiles("200000");
const change = { frames: { first: 2, lines: [line("lost")] }, items: [message(record, "x".repeat(500_000))] };
const error = await write(store, record, change).catch(({ name }) => name);
limitFiles("unlimited");

await say(store, record, 2, "b");
const { id } = record.run;
console.log(JSON.stringify({ error, lines: await allFrames(store, id), items: await itemsOf(store, id) }));
await store.close();
