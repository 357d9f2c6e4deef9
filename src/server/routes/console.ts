import { type Route, route } from "../route.ts";

/** Forbids inline code, other origins and framing. Trusted Types keep any string from being parsed as markup. */
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join("; ");

const HEADERS = {
  "content-security-policy": POLICY,
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-cache",
};

const ICON = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect width="32" height="32" rx="8" fill="#0f766e"/><g fill="none" stroke="#fff" stroke-width="2.6" stroke-linecap="round" stroke-linejoin="round"><circle cx="20" cy="8" r="2.2"/><path d="M20 10.5v9.5a5.5 5.5 0 0 1-11 0v-4l3.5 3"/></g></svg>`;

const NOT_BUILT = "The console has not been built. In the hookline checkout, run: npx bun scripts/build-console.ts\n";

/** Every address in the page is relative and its views are in the fragment, so it works under any prefix or proxy. */
export const CONSOLE_ROUTES: Route[] = [
  file("/console", "getConsole", "The web console", "text/html", () => page("console/")),
  file("/console/", "getConsole", "The web console", "text/html", () => page("")),
  file("/console/console.js", "getConsoleScript", "The console's script", "text/javascript", ({ script }) => script),
  file("/console/console.css", "getConsoleStyles", "The console's styles", "text/css", ({ stylesheet }) => stylesheet),
  file("/console/icon.svg", "getConsoleIcon", "The console's icon", "image/svg+xml", () => ICON),
];

type Bundle = { script: string; stylesheet: string };

function file(path: string, operationId: string, summary: string, type: string, body: (bundle: Bundle) => string) {
  return route({
    method: "get",
    path,
    operationId,
    summary,
    responses: {
      200: { description: `${summary}.`, type },
      503: { description: "The console has not been built.", type: "text/plain" },
    },
    refusals: [404],
    async handle(c) {
      let bundle: Bundle;
      try {
        // biome-ignore lint/style/noRestrictedImports: the built page is data to the server, and is loaded only when asked for.
        bundle = await import("../../console/bundle.js");
      } catch {
        return c.text(NOT_BUILT, 503);
      }
      return c.body(body(bundle), 200, { ...HEADERS, "content-type": `${type}; charset=utf-8` });
    },
  });
}

function page(assets: string): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>hookline</title>
<link rel="icon" href="${assets}icon.svg">
<link rel="stylesheet" href="${assets}console.css">
<script type="module" src="${assets}console.js"></script>
<noscript>The hookline console needs JavaScript.</noscript>
</html>
`;
}
