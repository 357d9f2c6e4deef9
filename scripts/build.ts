// Makes dist/, which Deno and Node need because they refuse .ts files under node_modules. Bun runs src/ as it is.
import { cp, rm } from "node:fs/promises";
import { $ } from "bun";
import "./build-console.ts";

await rm("dist", { recursive: true, force: true });
await $`tsc -p tsconfig.build.json`;
await cp("src/console/bundle.js", "dist/console/bundle.js");
