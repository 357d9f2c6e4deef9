// Whether a value is plainly one address or URL on an allowed host. A mailer, a browser and an HTTP client each read odd
// spellings in their own way, so a host counts only if it is written out, and the platform's parser finds the same one.

const HOST: string = String.raw`[\p{L}\p{N}_-]+(?:\.[\p{L}\p{N}_-]+)*|\[[\da-f:]+\]`;
const HOST_PATTERN = new RegExp(String.raw`^(?:\*\.(?!\[))?(${HOST})$`, "iu");
/** With `%` or `!` before its `@`, an address asks its host to pass the mail on. */
const ADDRESS = new RegExp(String.raw`^(?:mailto:)?[\w.+'=-]{1,64}@(${HOST})$`, "iu");
const ORIGIN = new RegExp(String.raw`^(?:https?|wss?|s?ftps?|ssh|git)://(${HOST})(?::\d{1,5})?(?=[/?#]|$)`, "iu");
/** A tool could take such a value for a list. */
const SEVERAL = /[\s\p{Cc}\\<>"]|[,;|](?:[a-z]+:|\/)\//iu;

/** No host is longer, with a scheme or a mailbox before it. */
export const MAX_ORIGIN = 330;

const parseHost = (host: string): string | undefined => URL.parse(`https://${host}`)?.hostname;

export function isHostPattern(pattern: string): boolean {
  const host = HOST_PATTERN.exec(pattern)?.[1];
  return host !== undefined && parseHost(host) !== undefined;
}

export class AllowedHosts {
  readonly #exact = new Set<string>();
  readonly #endings: string[] = [];

  constructor(patterns: readonly string[]) {
    for (const pattern of patterns) {
      const host = pattern.replace("*.", "").toLowerCase();
      for (const form of [host, parseHost(host) as string]) {
        if (pattern.startsWith("*.")) this.#endings.push(`.${form}`);
        else this.#exact.add(form);
      }
    }
  }

  hasAddress(value: string): boolean {
    return value.length <= MAX_ORIGIN && this.#has(ADDRESS.exec(value)?.[1]);
  }

  /** The length of the scheme, host and port that `text` begins with, or 0 unless the host is allowed. */
  originLength(text: string): number {
    const [origin = "", host] = ORIGIN.exec(text.slice(0, MAX_ORIGIN + 1)) ?? [];
    return origin.length <= MAX_ORIGIN && this.#has(host) && URL.canParse(origin) ? origin.length : 0;
  }

  hasTarget(value: string, argument: string): boolean {
    if (this.hasAddress(value)) return true;
    if (this.originLength(value) === 0 || SEVERAL.test(value)) return false;
    // A mailer would take what follows an `@` for the host, so only an argument that is named for a URL may have any there.
    const at = value.indexOf("@");
    const rest = at < 0 ? "" : value.slice(at + 1);
    return (
      /^[\w/-]*$/.test(rest) || this.hasAddress(`a@${rest}`) || /ur[li]|link|href|src|endpoint|hook/i.test(argument)
    );
  }

  #has(written: string | undefined): boolean {
    const isListed = (host = "") => this.#exact.has(host) || this.#endings.some((ending) => host.endsWith(ending));
    return written !== undefined && isListed(written.toLowerCase()) && isListed(parseHost(written));
  }
}
