import { createRemoteJWKSet, errors, type JWTVerifyGetKey } from "jose";
import { Refusal } from "../../schema/errors.ts";
import { sleep } from "../../util/async.ts";

const CACHE_MS = 600_000;

/** Anyone can name an unknown key, so that causes at most one fetch in this time. */
const RELOAD_MS = 1000;

/** The issuer's public keys: cached, and fetched again when a token names one that is not among them. */
export function remoteKeys(url: URL): JWTVerifyGetKey {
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
