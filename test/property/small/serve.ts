import { type Config, createApp } from "hookline";
import { api } from "../../support/api.ts";

/** Serves a configuration on a loopback port while `use` runs. The stress has no test whose end could close it. */
export async function withServer(
  config: Config,
  use: (client: ReturnType<typeof api>) => Promise<void>,
): Promise<void> {
  const app = await createApp({ ...config, log: { write() {} } });
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: app.fetch });
  try {
    await use(api(`http://127.0.0.1:${server.port}`));
  } finally {
    await app.close();
    await server.stop(true);
  }
}
