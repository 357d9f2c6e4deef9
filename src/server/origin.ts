import type { MiddlewareHandler } from "hono";
import { cors as corsHeaders } from "hono/cors";
import type { Config } from "../runtime/config/config.ts";
import { ConfigError, Refusal } from "../schema/errors.ts";

const LOOPBACK = /^(localhost|.+\.localhost|127(\.\d{1,3}){3}|\[::1\])$/;

const SAFE_METHODS = ["GET", "HEAD", "OPTIONS"];

/** The schemes for which a browser adds `Authorization` by itself, as it does a cookie. */
const BROWSER_SCHEME = /^(basic|digest|negotiate|ntlm)\b/i;

const EXPOSED = [
  "x-run-id",
  "x-thread-id",
  "x-request-id",
  "x-should-retry",
  "x-hookline-ignored",
  "x-hookline-joined",
  "x-hookline-resumable",
  "retry-after",
];

/** The CORS headers, if any origin is listed. Only an origin that is named may send credentials. */
export function createCors(cors: Config["cors"]): MiddlewareHandler | undefined {
  const origins = allowedOrigins(cors);
  if (origins.length === 0) return undefined;
  const named = origins.filter((origin) => origin !== "*");
  const common = { exposeHeaders: EXPOSED, maxAge: 600 };
  if (named.length === 0) return corsHeaders({ ...common, origin: "*" });
  const forNamed = corsHeaders({ ...common, origin: named, credentials: true });
  const forOthers = corsHeaders({ ...common, origin: () => (origins.includes("*") ? "*" : null) });
  return (c, next) => (named.includes(c.req.header("origin") ?? "") ? forNamed : forOthers)(c, next);
}

export function allowedOrigins(cors: Config["cors"]): string[] {
  return [cors ?? []].flat().map((origin, i) => {
    if (origin === "*") return origin;
    const url = URL.canParse(origin) ? new URL(origin) : undefined;
    if (url?.host) return `${url.protocol}//${url.host}`;
    throw new ConfigError(`cors[${i}]: "${origin}" is not an origin, such as "https://app.example.com"`);
  });
}

/**
 * Makes a check that keeps other sites' pages from using the server. With no auth, any open page could reach a server
 * on the user's machine by a form post, which the Origin check stops, or by DNS rebinding, which the Host check stops.
 * With auth, a page could still post with the credentials that the browser adds, so such a request must come from the
 * server's own origin or a named one.
 */
export function createOriginGuard(
  config: Pick<Config, "cors" | "allowedHosts">,
  open: boolean,
): (request: Request) => void {
  const origins = allowedOrigins(config.cors);
  const hosts = [config.allowedHosts ?? []].flat().map((host) => host.toLowerCase());
  const checkHost = (open || hosts.length > 0) && !hosts.includes("*");
  const checkOrigin = open && !origins.includes("*");

  return (request) => {
    const host = (request.headers.get("host") ?? new URL(request.url).host).toLowerCase();
    const name = host.replace(/:\d+$/, "");
    if (checkHost && !LOOPBACK.test(name) && !hosts.includes(name) && !hosts.includes(host)) {
      throw new Refusal("forbidden_origin", "this Host is not allowed; list it in allowedHosts");
    }
    const origin = checkOrigin ? request.headers.get("origin") : null;
    if (origin !== null && !isOwnOrigin(origin, host) && !origins.includes(origin)) {
      throw new Refusal("forbidden_origin", "this Origin is not allowed; list it in cors, or set auth");
    }
    if (
      !open &&
      !SAFE_METHODS.includes(request.method) &&
      hasBrowserCredentials(request) &&
      isCrossOrigin(request, host, origins)
    ) {
      throw new Refusal("forbidden_origin", "this Origin may not use the browser's credentials; name it in cors");
    }
  };
}

const isOwnOrigin = (origin: string, host: string): boolean =>
  origin === `http://${host}` || origin === `https://${host}`;

function hasBrowserCredentials({ headers }: Request): boolean {
  const authorization = headers.get("authorization");
  return authorization ? BROWSER_SCHEME.test(authorization) : headers.has("cookie");
}

function isCrossOrigin({ headers }: Request, host: string, origins: string[]): boolean {
  const origin = headers.get("origin");
  if (origin !== null && origin !== "*" && origins.includes(origin)) return false;
  // Sec-Fetch-Site is right even behind a proxy that rewrites Host. "same-site", a sibling subdomain, is cross-origin.
  const site = headers.get("sec-fetch-site");
  if (site !== null) return site !== "same-origin" && site !== "none";
  // Over plain HTTP a browser sends only Origin. A request with neither header is not from a browser.
  return origin !== null && !isOwnOrigin(origin, host);
}
