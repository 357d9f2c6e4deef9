// The code in the README and the docs.
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { project, ROOT } from "./cli.ts";

export const read = (path: string) => readFileSync(join(ROOT, path), "utf8");
export const inFolder = (folder: string, ending: string) =>
  readdirSync(join(ROOT, folder)).flatMap((name) => (name.endsWith(ending) ? `${folder}/${name}` : []));
export const blocks = (page: string, language: string) =>
  [...read(page).matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, "gms"))].map(([, code]) => code);

/** Every page of the manual. */
export const pages = ["", "/guides", "/reference", "/internals"].flatMap((folder) => inFolder(`docs${folder}`, ".md"));

/** Each TypeScript block in docs/, as its name and its code. */
export const snippets = pages.flatMap((page) => blocks(page, "ts").map((code, i) => [`${page} ${i + 1}`, code]));

/** A folder in which all that the docs import is installed, with `code` in it. */
export function install(code: string, cwd = project(), name = "hookline.config.ts") {
  for (const dependency of ["hono", "@ai-sdk", "@modelcontextprotocol", "@opentelemetry"]) {
    const link = join(cwd, "node_modules", dependency);
    if (!existsSync(link)) symlinkSync(join(ROOT, "node_modules", dependency), link);
  }
  mkdirSync(join(cwd, "work"), { recursive: true });
  writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
  writeFileSync(join(cwd, name), code);
  return { cwd, file: join(cwd, name) };
}
