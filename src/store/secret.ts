/** `HOOKLINE_SECRET`, if it is set and this program may read it. */
export function secretFromEnvironment(): string | undefined {
  try {
    return globalThis.process.env.HOOKLINE_SECRET || undefined;
  } catch {
    return undefined;
  }
}

/** 256 random bits, in hexadecimal. */
export function randomSecret(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(32)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
