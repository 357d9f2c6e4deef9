import { setTimeout as sleep } from "node:timers/promises";
import { jwtAuth } from "hookline/jwt";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";

const whoami = { name: "whoami", beforeRun: (_, { auth }) => ({ respond: JSON.stringify(auth) }) };
const serveAuth = (auth, config = {}) => serveScript([], { hooks: [whoami] }, { auth, ...config });
const seen = ({ status, body }) => (status === 200 ? JSON.parse(body.output) : status);
const ann = { tenant: "acme", user: "ann" };

test.each([
  [{ ...ann, role: "user", canApprove: true }, { ...ann, role: "user", canApprove: false }, /^$/],
  [
    { ...ann, role: "approver", claims: { a: [1] } },
    { ...ann, role: "approver", canApprove: true, claims: { a: [1] } },
    /^$/,
  ],
  [{ ...ann, role: "Admin" }, { ...ann, role: "user", canApprove: false }, /^[^\n]*counts as[^\n]*$/],
  [ann, { ...ann, canApprove: true }, /^[^\n]*no role[^\n]*$/],
  [{ tenant: "acme", userId: "ann" }, { tenant: "acme", canApprove: true }, /^[^\n]*check its spelling[^\n]*$/],
  [{ tenant: "acme", role: "user" }, 500, /user: Required/],
  [{ ...ann, claims: { at: new Date(0) } }, 500, /claims: Must be/],
])("auth gives %j", async (given, expected, logged) => {
  const server = await serveAuth(() => given);
  expect([seen(await server.run()), seen(await server.run())]).toEqual([expected, expected]);
  const notes = server.logs.filter(({ level }) => level !== "info");
  expect(notes.map((entry) => JSON.stringify(entry)).join("\n")).toMatch(logged);
});

test("a key may come as x-api-key", async () => {
  const server = await serveAuth({ apiKeys: { k: "acme" } });
  expect(seen(await server.run({}, { "x-api-key": "k" })).tenant).toBe("acme");
  expect(seen(await server.run({}, { "x-api-key": "other" }))).toBe(401);
});

test("a browser's own credentials change nothing from a foreign origin", async () => {
  const [cookie, origin, named] = ["s=1", "https://elsewhere.example", "https://app.example"];
  const server = await serveAuth(() => "acme", { cors: ["*", named] });
  for (const [headers, status] of [
    [{ cookie, origin }, 403],
    [{ cookie, origin: "null" }, 403],
    [{ cookie, "sec-fetch-site": "same-site" }, 403],
    [{ authorization: "Basic YTpi", origin }, 403],
    [{ cookie, origin, authorization: "Bearer k" }, 200],
    [{ cookie, origin, "sec-fetch-site": "same-origin" }, 200],
    [{ cookie, origin: named, "sec-fetch-site": "cross-site" }, 200],
    [{ cookie }, 200],
  ]) {
    expect([headers, (await server.run({}, headers)).status]).toEqual([headers, status]);
  }
  const preflight = async (from) => {
    const { headers } = await server.request("OPTIONS", "/v1/threads/t", undefined, { origin: from });
    return ["origin", "credentials", "methods"].map((name) => headers.get(`access-control-allow-${name}`));
  };
  expect(await preflight(named)).toEqual([named, "true", expect.stringMatching(/DELETE.*PATCH/)]);
  expect(await preflight(origin)).toEqual(["*", null, expect.any(String)]);
});

const secret = crypto.getRandomValues(new Uint8Array(32));
const parties = { issuer: "idp", audience: "app" };
const sign = (key, header, payload = {}) =>
  new SignJWT({ iss: "idp", aud: "app", sub: "ann", ...payload }).setProtectedHeader(header).sign(key);

test("jwtAuth with a secret", async () => {
  const identity = (_, token) => ({ claims: { token } });
  const server = await serveAuth(jwtAuth({ secret, ...parties, identity }));
  const token = await sign(secret, { alg: "HS256" });
  const expected = { tenant: "default", user: "ann", role: "user", canApprove: false, claims: { token } };
  expect(seen(await server.as(token).run())).toEqual(expected);
  const wrong = [{ exp: 1 }, { iss: "x" }, { aud: "x" }, { sub: undefined }].map((p) =>
    sign(secret, { alg: "HS256" }, p),
  );
  const unsigned = new UnsecuredJWT({ iss: "idp", aud: "app", sub: "ann" }).encode();
  for (const bad of [...(await Promise.all(wrong)), unsigned, "junk"])
    expect(seen(await server.as(bad).run())).toBe(401);
  expect(() => jwtAuth({ secret: "short", ...parties })).toThrow(/secret: .*32 bytes/);
  expect(() => jwtAuth(parties)).toThrow(/either/);
});

const inSeconds = (seconds: number) => Math.floor(Date.now() / 1000) + seconds;
const me = (server, token: string) => server.as(token).request("GET", "/v1/me");
const statusOf = async (server, payload: object, header = {}) =>
  (await me(server, await sign(secret, { alg: "HS256", ...header }, payload))).status;
const warningsOf = ({ logs }) => logs.filter(({ level }) => level === "warn").map(({ msg }) => msg);

test("a token with no exp is warned of once, or with requireExpiry refused", async () => {
  const jwt = jwtAuth({ secret, ...parties });
  const lax = await serveAuth(async (request) => ({ ...(await jwt(request)), tenant: "acme" }));
  expect([await statusOf(lax, { exp: inSeconds(600) }), await statusOf(lax, { aud: "x" })]).toEqual([200, 401]);
  expect(warningsOf(lax)).toEqual([]);
  expect([await statusOf(lax, {}), await statusOf(lax, {})]).toEqual([200, 200]);
  expect(warningsOf(lax)).toEqual([expect.stringContaining("requireExpiry")]);

  const strict = await serveAuth(jwtAuth({ secret, ...parties, requireExpiry: true }));
  expect([await statusOf(strict, { exp: inSeconds(600) }), await statusOf(strict, {})]).toEqual([200, 401]);
});

test("the issuer's clock may be 30 s ahead, and a token still expires on time", async () => {
  const server = await serveAuth(jwtAuth({ secret, ...parties }));
  expect(await statusOf(server, { nbf: inSeconds(30), iat: inSeconds(30) })).toBe(200);
  expect(await statusOf(server, { nbf: inSeconds(60) })).toBe(401);
  expect(await statusOf(server, { exp: inSeconds(0) })).toBe(401);
});

test("a typ that marks another kind of token is refused", async () => {
  const server = await serveAuth(jwtAuth({ secret, ...parties, typ: "Session+JWT" }));
  const ours = ["JWT", "JOSE", "at+JWT", "application/at+jwt", "application/okta-internal-at+jwt", "id_token+jwt"];
  for (const typ of [...ours, "session+jwt", undefined])
    expect([typ, await statusOf(server, {}, { typ })]).toEqual([typ, 200]);
  const others = ["logout+jwt", "Application/SecEvent+JWT", "dpop+jwt; v=1", "oauth-authz-req+jwt", "dc+sd-jwt"];
  for (const typ of [...others, "chat+jwt"]) expect([typ, await statusOf(server, {}, { typ })]).toEqual([typ, 401]);
});

test("an auth that reads a slow upload is not held to admissionMs", async () => {
  const auth = async (request: Request) => ((await request.clone().text()).includes("hi") ? "acme" : null);
  const server = await serveAuth(auth, { limits: { admissionMs: 1 } });
  async function* upload() {
    await sleep(20);
    yield new TextEncoder().encode('{"input":"hi"}');
  }
  const init = { method: "POST", body: ReadableStream.from(upload()), duplex: "half" };
  expect((await server.app.fetch(new Request(`${server.url}/v1/runs`, init))).status).toBe(200);
});

test("a key must match whole", async () => {
  const server = await serveAuth({ apiKeys: { abab: "acme" } });
  for (const key of ["ab", "ababab", "abaa", "abab"])
    expect([key, (await me(server, key)).status]).toEqual([key, key === "abab" ? 200 : 401]);
});

test("jwtAuth caches keys, follows a rotation, and is 503 without them", async () => {
  const [a, b] = await Promise.all([generateKeyPair("ES256"), generateKeyPair("ES256")]);
  let keys = [{ ...(await exportJWK(a.publicKey)), kid: "a" }];
  const fetch = vi.fn(() => Response.json({ keys }));
  const jwks = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch });
  onTestFinished(() => jwks.stop(true));
  const server = await serveAuth(jwtAuth({ jwksUrl: jwks.url, ...parties }));
  const call = async (key, kid, alg = "ES256") => seen(await server.as(await sign(key, { alg, kid })).run());

  expect((await call(a.privateKey, "a")).claims).toEqual({ iss: "idp", aud: "app", sub: "ann" });
  expect(await call(b.privateKey, "a")).toBe(401);
  expect(await call(new TextEncoder().encode(JSON.stringify(keys[0])), "a", "HS256")).toBe(401);
  expect(fetch).toHaveBeenCalledTimes(1);
  keys = [{ ...(await exportJWK(b.publicKey)), kid: "b" }];
  expect((await call(b.privateKey, "b")).user).toBe("ann");
  await jwks.stop(true);
  expect(await call(a.privateKey, "a")).toBe(503);
  expect((await call(b.privateKey, "b")).user).toBe("ann");
});

test.each([new Error("no"), new Response("no", { status: 403 })])(
  "jwtAuth refuses a token for which identity gives %o",
  async (no) => {
    expect(await statusOf(await serveAuth(jwtAuth({ secret, ...parties, identity: () => no })), {})).toBe(401);
  },
);
