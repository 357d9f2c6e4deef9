import {
  createRemoteJWKSet,
  errors,
  type JWTPayload,
  type JWTVerifyGetKey,
  type JWTVerifyOptions,
  type JWTVerifyResult,
  jwtVerify,
} from "jose";
import * as z from "zod";
import type { Identity } from "../runtime/config/identity.ts";
import { Refusal } from "../schema/errors.ts";
import { HttpUrl } from "../schema/options.ts";
import { type Awaitable, sleep } from "../util/async.ts";
import { parseOptions } from "../util/mistakes.ts";
import { presentedKey, warnAbout } from "./auth.ts";

export interface JwtAuthOptions {
  /** Where the issuer publishes its public keys. Give this or `secret`. */
  jwksUrl?: string | URL;
  /** A shared secret of at least 32 bytes. */
  secret?: string | Uint8Array;
  issuer: string | string[];
  audience: string | string[];
  /** Refuses a token that has no `exp`, as RFC 9068 does. Without this, such a token never expires. */
  requireExpiry?: boolean;
  /** A `typ` header to accept besides those of access and ID tokens, such as `session+jwt`. */
  typ?: string | string[];
  /** Maps a verified token to its caller. A field that it leaves out keeps its default; null refuses the token. */
  identity?(payload: JWTPayload, token: string): Awaitable<Partial<Identity> | string | null | undefined>;
}

/**
 * Each kind of key has its own algorithms, so that a token cannot make the server use a public key as an HMAC secret.
 */
const SHARED = ["HS256", "HS384", "HS512"];
const PUBLIC = ["RS", "PS", "ES"]
  .flatMap((kind) => [`${kind}256`, `${kind}384`, `${kind}512`])
  .concat("EdDSA", "Ed25519");

/** How far the issuer's clock may be ahead of ours. */
const CLOCK_SKEW_SECONDS = 30;

/** A token says what kind it is as `kind+jwt` (RFC 8725, section 3.11). `JWT` and the like say nothing. */
const NAMES_A_KIND = /\+(?:sd-)?jwt$/;
/** Access and ID tokens, under a vendor's prefix too, as in `okta-internal-at+jwt`. */
const SIGNS_IN = /(?:^|[-_.])(?:at|(?:access|id)(?:[-_]?token)?)\+jwt$/;

const NO_EXPIRY = 'jwtAuth accepted a token with no "exp", which never expires. Set requireExpiry: true to refuse it';

const Names = z.union([z.string().min(1), z.array(z.string().min(1)).min(1)], "Must be a name, or a list of names");

const OptionsShape = z
  .strictObject({
    jwksUrl: z.coerce.string().pipe(HttpUrl).optional(),
    secret: z
      .union([z.string().transform((text) => new TextEncoder().encode(text)), z.instanceof(Uint8Array)])
      .refine((bytes) => bytes.length >= 32, "Must be at least 32 bytes; `openssl rand -hex 32` makes one")
      .refine((bytes) => !new TextDecoder().decode(bytes).includes("-----BEGIN"), "Is a PEM key; use jwksUrl")
      .optional(),
    issuer: Names,
    audience: Names,
    requireExpiry: z.boolean().default(false),
    typ: Names.default([]),
    identity: z.custom((value) => typeof value === "function", "Must be a function").optional(),
  })
  .refine(({ jwksUrl, secret }) => !jwksUrl !== !secret, "Give either jwksUrl or secret");

/** An `auth` for signed tokens. By default the tenant is `default`, the user `sub`, the role `user` and the claims the payload. */
export function jwtAuth(options: JwtAuthOptions): (request: Request) => Promise<Identity | null> {
  const { jwksUrl, secret, issuer, audience, requireExpiry, typ } = parseOptions(OptionsShape, options, "jwtAuth()");
  const ownTypes = [typ].flat().map(mediaType);
  const key: JWTVerifyGetKey = secret ? () => secret : remoteKeys(new URL(String(jwksUrl)));
  const rules = {
    issuer,
    audience,
    algorithms: secret ? SHARED : PUBLIC,
    clockTolerance: CLOCK_SKEW_SECONDS,
    requiredClaims: requireExpiry ? ["exp"] : [],
  };

  return async (request) => {
    const token = presentedKey(request);
    if (!token) return null;
    const { payload, protectedHeader } = await verify(token, key, rules).catch(refuseToken);
    // jose's tolerance also puts off the expiry, which is meant to be exact.
    if (payload.exp !== undefined && payload.exp <= Math.floor(Date.now() / 1000)) throw expired();
    const kind = mediaType(protectedHeader.typ);
    if (NAMES_A_KIND.test(kind) && !SIGNS_IN.test(kind) && !ownTypes.includes(kind)) {
      throw new Refusal("unauthorized", `the token's "typ" is not that of an access or ID token`);
    }
    const mapped = options.identity ? await options.identity(payload, token) : {};
    // An error or a response has none of an identity's keys, and would be given all of the defaults.
    if (!mapped || mapped instanceof Error || mapped instanceof Response) return null;
    const given = typeof mapped === "string" ? { tenant: mapped } : mapped;
    // If `identity` maps a missing claim to the tenant or the user, the token is refused. Falling back to the default
    // would let different callers share one identity.
    const { tenant, user } = { tenant: "default", user: payload.sub, ...given };
    const role = given.role ?? "user";
    if (!tenant) throw new Refusal("unauthorized", "the token names no tenant");
    if (user === undefined ? role !== "admin" : !user || typeof user !== "string") {
      throw new Refusal("unauthorized", "the token names no user");
    }
    if (payload.exp === undefined) warnAbout(request, NO_EXPIRY);
    return { ...given, tenant, user, role, claims: given.claims ?? payload };
  };
}

/** A `typ` is a media type, so its case, its parameters and `application/` make no difference. */
function mediaType(typ: unknown): string {
  const [name = ""] = typeof typ === "string" ? typ.toLowerCase().split(";", 1) : [];
  return name.trim().replace(/^application\//, "");
}

const expired = () => new Refusal("unauthorized", "the token has expired");

async function verify(token: string, key: JWTVerifyGetKey, rules: JWTVerifyOptions): Promise<JWTVerifyResult> {
  try {
    return await jwtVerify(token, key, rules);
  } catch (error) {
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
    // A token with no `kid` may be from any of the keys.
    for await (const candidate of error) {
      const verified = await jwtVerify(token, candidate, rules).catch(() => undefined);
      if (verified) return verified;
    }
    throw error;
  }
}

function refuseToken(error: unknown): never {
  if (error instanceof Refusal) throw error;
  if (error instanceof errors.JWTExpired) throw expired();
  const part = error instanceof errors.JWTClaimValidationFailed ? `the token's "${error.claim}"` : "the token";
  throw new Refusal("unauthorized", `${part} is not valid`);
}

const CACHE_MS = 600_000;

/** Anyone can send a token that names an unknown key, so such tokens cause at most one fetch in this time. */
const RELOAD_MS = 1000;

/** The issuer's public keys: cached, and fetched again when a token names one that is not among them. */
function remoteKeys(url: URL): JWTVerifyGetKey {
  // jose would refuse a new key during its cooldown. Here the request waits for the next fetch instead.
  const keys = createRemoteJWKSet(url, { cacheMaxAge: CACHE_MS, cooldownDuration: CACHE_MS });
  let reloadedAt = Number.NEGATIVE_INFINITY;
  let reloading: Promise<void> | undefined;
  const reload = async () => {
    await sleep(Math.max(0, reloadedAt + RELOAD_MS - performance.now()));
    reloadedAt = performance.now();
    await keys.reload().finally(() => {
      reloading = undefined;
    });
  };

  return async (header, token) => {
    try {
      return await keys(header, token).catch(async (error) => {
        if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
        reloading ??= reload();
        await reloading;
        return keys(header, token);
      });
    } catch (error) {
      if (error instanceof errors.JWKSNoMatchingKey || error instanceof errors.JWKSMultipleMatchingKeys) throw error;
      throw new Refusal("auth_unavailable", "the keys that verify tokens could not be fetched", { retryAfter: 1 });
    }
  };
}
