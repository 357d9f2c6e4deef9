import { afterEach, describe, expect, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";

const whoami = { name: "whoami", beforeRun: (_, { auth }) => ({ respond: JSON.stringify(auth) }) };

afterEach(() => vi.unstubAllEnvs());

describe("auth", () => {
  test("takes only a whole key, and asks for none on the public routes", async () => {
    const server = await serveScript(
      [],
      { hooks: [whoami] },
      { auth: { apiKeys: { secret: { tenant: "acme", user: "ops" } } } },
    );
    expect(JSON.parse((await server.as("secret").run()).body.output)).toEqual({
      tenant: "acme",
      user: "ops",
      canApprove: true,
    });
    for (const key of ["", "secre", "secretsecret", "SECRET", "constructor", "__proto__"]) {
      const { status, body, headers } = await server.as(key).run();
      expect([status, body.error.code, headers.get("www-authenticate")]).toEqual([401, "unauthorized", "Bearer"]);
    }
    const paths = ["/healthz", "/openapi.yaml", "/openapi.json", "/metrics", "/v1/agents", "/v1/models"];
    const statuses = await Promise.all(paths.map(async (path) => (await server.request("GET", path)).status));
    expect(statuses).toEqual([200, 200, 200, 401, 401, 401]);
  });

  test("may be a function, which fails closed", async () => {
    const answers = { ann: "acme", nobody: null, odd: { user: "no tenant" } };
    const auth = async (request) => {
      const user = request.headers.get("x-user");
      return user in answers ? answers[user] : Promise.reject("private");
    };
    const server = await serveScript([], { hooks: [whoami] }, { auth });
    const results = await Promise.all(
      ["ann", "nobody", "odd", "other"].map((user) => server.run({}, { "x-user": user })),
    );
    expect(results.map(({ status }) => status)).toEqual([200, 401, 500, 500]);
    expect(JSON.stringify([results, server.logs])).not.toContain("private");
  });

  test("may come from HOOKLINE_API_KEYS", async () => {
    vi.stubEnv("HOOKLINE_API_KEYS", "one:acme, two:globex");
    const server = await serveScript([], { hooks: [whoami] });
    expect((await server.as("two").run()).body.output).toContain("globex");
    expect((await server.run()).status).toBe(401);
    vi.stubEnv("HOOKLINE_API_KEYS", "just-a-key");
    await expect(serveScript([])).rejects.toThrow(/^HOOKLINE_API_KEYS: entry 1 is not of the form key:tenant$/);
  });
});

describe("Origin and Host", () => {
  const auth = { apiKeys: { k: "t" } };

  test.each([
    [{}, {}, 200],
    [{}, { host: "localhost:8787", origin: "http://localhost:8787" }, 200],
    [{}, { host: "[::1]:8787" }, 200],
    [{}, { origin: "https://elsewhere.example" }, 403],
    [{}, { origin: "http://localhost:3000" }, 403],
    [{}, { origin: "null" }, 403],
    [{}, { host: "rebound.example", origin: "http://rebound.example" }, 403],
    [{}, { host: "127.0.0.1.rebound.example" }, 403],
    [{ cors: ["https://app.example/"] }, { origin: "https://app.example" }, 200],
    [{ cors: ["https://app.example"] }, { origin: "https://app.example.org" }, 403],
    [{ allowedHosts: ["Agents.example"] }, { host: "agents.example:8787" }, 200],
    [{ auth }, { host: "any.example", origin: "https://elsewhere.example" }, 200],
    [{ auth, allowedHosts: "agents.example" }, { host: "any.example" }, 403],
  ])("with %o, %o gets %i", async (config, headers, status) => {
    const server = await serveScript(["ok"], {}, config);
    const answer = await server.as("k").run({}, headers);
    expect([answer.status, answer.body.error?.code]).toEqual([status, status === 403 ? "forbidden_origin" : undefined]);
    expect(server.model.requests).toHaveLength(status === 200 ? 1 : 0);
  });

  test("a listed origin gets a preflight with no key, and can read streams and refusals", async () => {
    const origin = "https://app.example";
    const server = await serveScript(["ok"], {}, { auth, cors: [origin] });
    const asking = { "access-control-request-method": "POST", "access-control-request-headers": "authorization" };
    const preflight = await server.request("OPTIONS", "/v1/runs/stream", undefined, { origin, ...asking });
    expect([preflight.status, preflight.headers.get("access-control-allow-headers")]).toEqual([204, "authorization"]);
    const { response } = await server.as("k").stream({}, { origin });
    expect(response.headers.get("access-control-expose-headers")).toContain("x-run-id");
    for (const { headers } of [preflight, response, await server.run({}, { origin })]) {
      expect(headers.get("access-control-allow-origin")).toBe(origin);
    }
    expect(
      (await server.run({}, { origin: "https://elsewhere.example" })).headers.has("access-control-allow-origin"),
    ).toBe(false);
  });
});
