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

const parties = { issuer: "idp", audience: "app" };
const sign = (key, header, payload = {}) =>
  new SignJWT({ iss: "idp", aud: "app", sub: "ann", ...payload }).setProtectedHeader(header).sign(key);

test("jwtAuth with a secret", async () => {
  const secret = crypto.getRandomValues(new Uint8Array(32));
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
