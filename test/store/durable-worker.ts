// A Durable Object that calls its store as it is told to. durable.test.ts drives it.
import { durableStore } from "../../src/store/sqlite/durable.ts";

export const pack = (value: unknown): string =>
  JSON.stringify(value, (_, part) => (part instanceof Uint8Array ? { base64: part.toBase64() } : part));

export const unpack = (text: string) =>
  JSON.parse(text, (_, part) => (typeof part?.base64 === "string" ? Uint8Array.fromBase64(part.base64) : part));

/** A limit that this build of workerd may not have. */
const MAX_BYTES = 2_000_000;

const sizeOf = (value: unknown) =>
  value instanceof Uint8Array ? value.length : new TextEncoder().encode(String(value)).length;

export class StoreObject {
  methods;
  /** The calls that the store has made of its listeners, as the number of the call that gave each, and its argument. */
  heard = [];

  constructor({ storage }) {
    const exec = (sql: string, ...values: unknown[]) => {
      if (values.reduce((sum, value) => sum + sizeOf(value), 0) > MAX_BYTES) throw new Error("the row is too large");
      return storage.sql.exec(sql, ...values);
    };
    const limited = { sql: { exec }, transactionSync: (work) => storage.transactionSync(work) };
    const { store, nextDue } = durableStore(limited, { current: "a secret", previous: undefined }, () => {});
    const hear = (listener: number) => (value) => void this.heard.push([listener, value]);
    this.methods = {
      ...store,
      nextDue: (limits) => String(nextDue(limits)),
      open: (listener) => store.open(hear(listener)),
      watch: (runId, listener) => void store.watch(runId, hear(listener)),
      sql: (sql) => storage.sql.exec(sql).toArray(),
    };
  }

  async fetch(request: Request) {
    const calls = unpack(await request.text()).map(async ([method, args]) => {
      try {
        return { value: await this.methods[method](...Object.assign([], args)) };
      } catch (error) {
        return { error: `${error}` };
      }
    });
    return new Response(pack({ results: await Promise.all(calls), heard: this.heard.splice(0) }));
  }
}

export const worker = {
  fetch: (request: Request, { STORE }) => STORE.get(STORE.idFromName(new URL(request.url).pathname)).fetch(request),
};
