import { type App, createApp, type Store } from "hookline";
import { type RunRecord, StoreError } from "../../src/store/store.ts";
import { configOf } from "./config.ts";
import type { Scene } from "./scene.ts";

/** The calls whose failure a run must survive. Each is a place for a fault. */
const PLACES = ["create", "write", "claim", "runItemPage", "blob", "secret", "threadStates", "saveThreadStates"];
const INFALLIBLE = ["open", "close", "watch"];

/** A case's server, on a loopback port that stays the same when it is restarted. */
export class Server {
  readonly url: string;
  /** The requests that have not been answered yet. */
  pending = 0;
  /** While this is set, the store fails whatever it is asked. */
  outage = false;
  readonly #scene: Scene;
  readonly #open: () => Store;
  readonly #listener: ReturnType<typeof Bun.serve>;
  #app: App | undefined;
  #closing: Promise<void> | undefined;

  constructor(scene: Scene, open: () => Store) {
    this.#scene = scene;
    this.#open = open;
    this.#listener = Bun.serve({
      hostname: "127.0.0.1",
      port: 0,
      fetch: (request, env) => {
        this.pending++;
        return this.#app!.fetch(request, env).finally(() => this.pending--);
      },
    });
    this.url = `http://127.0.0.1:${this.#listener.port}`;
  }

  get isUp(): boolean {
    return this.#app !== undefined && this.#closing === undefined;
  }

  shutDown(): Promise<void> | undefined {
    this.#closing ??= this.#app?.close();
    return this.#closing;
  }

  /** As far as the store can tell, the process has died: nothing more reaches it before the next one starts. */
  kill(): void {
    this.#scene.isDead = true;
    void this.shutDown();
  }

  async restart(): Promise<void> {
    await this.shutDown();
    this.#scene.isDead = false;
    this.#app = await createApp(configOf(this.#scene, this.#watched(this.#open())));
    this.#closing = undefined;
    // It was killed as it started.
    if (this.#scene.isDead) await this.restart();
  }

  async stop(): Promise<void> {
    await this.shutDown();
    await this.#listener.stop(true);
  }

  /** The store, with a record kept of all that it is given, and with faults. */
  #watched(store: Store): Store {
    const { rest, stateWrites, resumed, deferred, moments } = this.#scene;
    const call = async (name: string, args: unknown[]) => {
      const fault = PLACES.includes(name) ? await moments.at(`store ${name}`) : undefined;
      if (name === "create" && (args[1] as RunRecord).isDeferred) deferred.add((args[1] as RunRecord).run.id);
      if (name === "checkpoints") resumed.add(args[0] as string);
      if (name === "saveThreadStates") stateWrites.push(...(args[2] as { hook: string }[]).map(({ hook }) => hook));
      if (["create", "write", "claim", "saveThreadStates", "addAudit"].includes(name))
        rest.push(JSON.stringify(args.slice(name === "create" ? 1 : 0), withBytes));
      if (this.outage || this.#scene.isDead || fault?.kind === "refused") throw new StoreError("the store is away");
      const result = await store[name](...args);
      if (fault) throw new StoreError("the store's answer was lost");
      return result;
    };
    return new Proxy(store, {
      get: (_, name: string) =>
        typeof store[name] !== "function" || INFALLIBLE.includes(name) ? store[name] : (...args) => call(name, args),
    });
  }
}

function withBytes(_: string, value: unknown): unknown {
  return value instanceof Uint8Array ? Buffer.from(value).toString() : value;
}
