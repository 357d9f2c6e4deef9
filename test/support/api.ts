import { openStream, readStream } from "./frames.ts";

type Headers = Record<string, string>;

/** Talks to a hookline server as curl would. `headers` go with every request. */
export function api(url: string, headers: Headers = {}) {
  const request = (method: string, path: string, body?: unknown, more: Headers = {}, signal?: AbortSignal) =>
    fetch(url + path, {
      method,
      headers: { ...headers, ...more },
      body: body === undefined || typeof body === "string" ? body : JSON.stringify(body),
      signal,
    });
  const json = async (pending: Promise<Response>) => {
    const response = await pending;
    return { status: response.status, headers: response.headers, body: await response.json() };
  };
  const get = async (path: string) => (await json(request("GET", path))).body;
  const post = (path: string, body?: unknown, more?: Headers) => json(request("POST", path, body, more));
  const withInput = (body: object) => ({ input: "hi", ...body });

  return {
    url,
    request,
    /** The JSON at a path. */
    get,
    /** Gives `{ status, headers, body }`. */
    post,
    /** A blocking run. Gives `{ status, headers, body }`. */
    run: (body: object = {}, more?: Headers) => post("/v1/runs", withInput(body), more),
    /** A stream run, read to its end. */
    stream: async (body: object = {}, more?: Headers) =>
      readStream(await request("POST", "/v1/runs/stream", withInput(body), more)),
    /** A stream run that is read bit by bit, and can be left. */
    async open(body: object = {}, more?: Headers) {
      const controller = new AbortController();
      const response = await request("POST", "/v1/runs/stream", withInput(body), more, controller.signal);
      return { ...openStream(response), leave: () => controller.abort() };
    },
    events: async (runId: string, after = 0) =>
      readStream(await request("GET", `/v1/runs/${runId}/events?after=${after}`)),
    decide: (runId: string, approvalId: string, decision = "approve", reason?: string) =>
      post(`/v1/runs/${runId}/approvals/${approvalId}`, { decision, reason }),
    as: (key: string) => api(url, { ...headers, authorization: `Bearer ${key}` }),
  };
}
