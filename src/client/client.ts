import type { Abortable, Client } from "./api.ts";
import { readExport } from "./export.ts";
import { type Call, createHttp, type HttpOptions, pathTo, runPath } from "./http.ts";
import type { Reconnect } from "./link.ts";
import { runMethods } from "./runs.ts";

export interface ClientOptions extends HttpOptions {
  reconnect?: Partial<Reconnect>;
}

export function createClient(options: ClientOptions): Client {
  const http = createHttp(options);
  const { attempts = 6, delayMs = 250, idleMs = 30_000 } = options.reconnect ?? {};
  const get = <T>(path: string, { signal }: Abortable = {}, query?: Call["query"]) =>
    http.json<T>(path, { query, signal });
  const remove = async (path: string, { signal }: Abortable = {}) =>
    void (await http.text(path, { method: "DELETE", signal }));

  return {
    ...runMethods(http, { attempts, delayMs, idleMs }),
    cancel: (runId, { signal } = {}) => http.json(runPath(runId, "/cancel"), { method: "POST", signal }),
    getRun: (runId, options) => get(runPath(runId), options),
    getTrace: (runId, options) => get(runPath(runId, "/trace"), options),
    listRuns: (query, options) => get("v1/runs", options, query),

    getThread: (threadId, options) => get(pathTo("threads", threadId), options),
    listThreads: (query, options) => get("v1/threads", options, query),
    listItems: (threadId, query, options) => get(pathTo("threads", threadId, "/items"), options, query),
    renameThread: (threadId, title, { signal } = {}) =>
      http.json(pathTo("threads", threadId), { method: "PATCH", body: { title }, signal }),
    deleteThread: (threadId, options) => remove(pathTo("threads", threadId), options),
    getFile: (fileId, { signal } = {}) => http.blob(pathTo("files", fileId), { signal }),

    me: (options) => get("v1/me", options),
    usage: (query, options) => get("v1/usage", options, query),
    exportUser: (user, { signal } = {}) => readExport(http, pathTo("users", user, "/export"), signal),
    eraseUser: (user, options) => remove(pathTo("users", user), options),

    listAgents: (options) => get("v1/agents", options, { internal: options?.internal ? "true" : undefined }),
    metrics: ({ signal } = {}) => http.text("metrics", { signal }),
    health: (options) => get("healthz", options),
    ready: (options) => get("readyz", options),
  };
}
