import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { jwtAuth } from "hookline/jwt";
import { SignJWT } from "jose";

// A stand-in for your identity provider. With a real one, delete `signIn` and give `jwtAuth` its `jwksUrl`.

const ROLES = new Map([
  ["customer-1", "user"],
  ["customer-2", "user"],
  ["supervisor", "approver"],
]);

/** The secret is kept beside the database, so that a restart signs nobody out. */
const path = `${process.env.DATABASE ?? ".hookline/chat.db"}.sign-in`;
mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
if (!existsSync(path)) writeFileSync(path, crypto.randomUUID(), { mode: 0o600 });

const secret = readFileSync(path, "utf8");
const issuer = "support-chat";
const audience = "support";

export const auth = jwtAuth({
  secret,
  issuer,
  audience,
  requireExpiry: true,
  identity: ({ role }) => ({ role: String(role) }),
});

/** Gives a token to whoever asks. There is no password, which is why the server listens only on loopback. */
export async function signIn(request: Request): Promise<Response> {
  const user = await request.text();
  const role = ROLES.get(user);
  if (!role) return new Response("No such user", { status: 401 });
  const token = await new SignJWT({ sub: user, iss: issuer, aud: audience, role })
    .setProtectedHeader({ alg: "HS256" })
    .setExpirationTime("8h")
    .sign(new TextEncoder().encode(secret));
  return Response.json({ user, role, token });
}
