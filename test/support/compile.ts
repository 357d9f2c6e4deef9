import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "./app.ts";
import { ROOT } from "./cli.ts";

/** Type-checks files against the source, as strictly as the source is checked. Gives what tsc printed. */
export function typeErrors(files: string[]): Promise<string> {
  const project = join(scratch(), "tsconfig.json");
  const compilerOptions = {
    noEmit: true,
    rootDir: "/",
    typeRoots: [join(ROOT, "node_modules")],
    paths: { hookline: [join(ROOT, "src/index.ts")], "hookline/*": [join(ROOT, "src/*.ts")] },
  };
  writeFileSync(project, JSON.stringify({ extends: join(ROOT, "tsconfig.json"), compilerOptions, include: [], files }));
  return new Promise((resolve) => {
    execFile(join(ROOT, "node_modules/.bin/tsc"), ["-p", project], (error, stdout) =>
      resolve(error ? stdout || error.message : ""),
    );
  });
}
