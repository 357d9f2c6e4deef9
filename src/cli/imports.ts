import { readFileSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*["'`](\.\.?(?:\/[^"'`\n]*)?)["'`]/g;

/** Bun lets an import leave these out. */
const ENDINGS = ["", ".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".json", "/index.ts", "/index.js"];

/**
 * A module and all that it imports by relative paths. It reads the text, since the module may not even parse, and
 * includes files that do not exist yet, since writing one may mend it.
 */
export function importedFiles(entry: string): string[] {
  const files = new Set([resolve(entry)]);
  for (const file of files) {
    for (const [, specifier = ""] of read(file).matchAll(RELATIVE_IMPORT)) {
      const path = resolve(dirname(file), specifier);
      const candidates = [...ENDINGS.map((ending) => path + ending), path.replace(/\.(m?)js(x?)$/, ".$1ts$2")];
      const found = candidates.find((candidate) => version(candidate) !== "");
      for (const candidate of found ? [found] : candidates) files.add(candidate);
    }
  }
  return [...files];
}

/** Differs once a file has been written, replaced or removed. Empty if there is no such file. */
export function version(path: string): string {
  try {
    const stats = statSync(path);
    return stats.isFile() ? `${stats.ino} ${stats.size} ${stats.mtimeMs}` : "";
  } catch {
    return "";
  }
}

function read(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}
