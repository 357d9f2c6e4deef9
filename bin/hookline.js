#!/usr/bin/env node
// `npx` and plain `bunx` start this file with Node, which before 22.18 can load neither a .ts module nor SQLite.
if (process.versions.bun || process.versions.deno || process.features.typescript) {
  await import("#cli");
} else {
  const { spawn } = await import("node:child_process");
  const bun = spawn("bun", process.argv.slice(1), { stdio: "inherit" });
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => bun.kill(signal));
  bun.on("exit", (code) => process.exit(code ?? 1));
  bun.on("error", () => {
    console.error(
      `hookline: needs Bun, Deno, or Node 22.18 or later, and this is Node ${process.versions.node}. ` +
        "To use Bun: npm install --save-dev bun",
    );
    process.exit(1);
  });
}
