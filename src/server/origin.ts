import type { Config } from "../runtime/config/config.ts";
import { ConfigError, Refusal } from "../schema/errors.ts";

const LOOPBACK = /^(localhost|.+\.localhost|127(\.\d{1,3}){3}|\[::1\])$/;

export function allowedOrigins(cors: Config["cors"]): string[] {
  return [cors ?? []].flat().map((origin, i) => {
    if (origin === "*") return origin;
    const url = URL.canParse(origin) ? new URL(origin) : undefined;
    if (url?.host) return `${url.protocol}//${url.host}`;
    throw new ConfigError(`cors[${i}]: "${origin}" is not an origin, such as "https://app.example.com"`);
  });
}

/**
 * With no auth, any page that the user has open could reach a server on their machine: by a form post, which the
 * Origin check stops, or by pointing its own host name at loopback, which the Host check stops.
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
    if (origin !== null && origin !== `http://${host}` && origin !== `https://${host}` && !origins.includes(origin)) {
      throw new Refusal("forbidden_origin", "this Origin is not allowed; list it in cors, or set auth");
    }
  };
}
