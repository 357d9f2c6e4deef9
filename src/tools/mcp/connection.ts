import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { McpError } from "@modelcontextprotocol/sdk/types.js";

export interface Connection {
  /** The live client. Connects if there is none, once for however many callers. */
  client(): Promise<Client>;
  close(): Promise<void>;
}

const GOODBYE_MS = 1000;

export function connection(createTransport: () => Transport): Connection {
  let current: { client: Client; ready: Promise<void> } | undefined;
  let closing = Promise.resolve();

  function forget(client: Client): void {
    if (current?.client === client) current = undefined;
  }

  /** Closing also fails every call that is waiting on this client. */
  function drop(client: Client, end = () => client.close()): void {
    forget(client);
    closing = Promise.allSettled([closing, end()]).then(() => {});
  }

  async function open(client: Client): Promise<void> {
    client.onclose = () => forget(client);
    await client.connect(createTransport());

    // An HTTP transport never closes by itself: a dead server, or one that has lost our session, shows only as errors.
    // An McpError, whether a reply or a timeout, comes from a server that is still there.
    let probing = false;
    client.onerror = () => {
      if (probing) return;
      probing = true;
      const probed = client.ping().catch((error) => error instanceof McpError || drop(client));
      probed.finally(() => {
        probing = false;
      });
    };
  }

  return {
    async client() {
      if (!current) {
        const client = new Client({ name: "hookline", version: "1" });
        current = { client, ready: open(client) };
        current.ready.catch(() => drop(client));
      }
      const { client, ready } = current;
      await ready;
      return client;
    },
    async close() {
      const client = current?.client;
      if (client) drop(client, () => endSession(client));
      await closing;
    },
  };
}

/** Lets an HTTP server free the session, but does not let it hold up shutdown. */
async function endSession(client: Client): Promise<void> {
  const { transport } = client;
  if (transport instanceof StreamableHTTPClientTransport) {
    const timer = setTimeout(() => transport.close(), GOODBYE_MS);
    await transport.terminateSession().catch(() => {});
    clearTimeout(timer);
  }
  await client.close();
}
