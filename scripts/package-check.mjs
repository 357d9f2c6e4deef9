// Installs the package as a user would, and runs it on every runtime that it claims. Run it with Node, not Bun,
// under which a child called `node` is Bun too. The install from git takes HEAD, so commit first.
// An argument names a tarball that is packed already, as in CI. The check is then shorter: the clone gets only the
// packages that its build needs, and the README is followed only there.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { FIXTURES } from "./package-check/fixtures.mjs";
import { runReadme } from "./package-check/readme.mjs";
import { expectConsole, expectHookedStream, run, step, withServer } from "./package-check/tools.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));
const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const temp = mkdtempSync(join(tmpdir(), "hookline-package-"));
const [given] = process.argv.slice(2);
const tarball = given ? resolve(given) : join(temp, `hookline-${manifest.version}.tgz`);
const dev = (name) => join(root, "node_modules/.bin", name);
const extra = (name) => join(temp, "extras/node_modules/.bin", name);

const BIN = "node_modules/.bin/hookline";
const CLI = {
  Bun: [dev("bun"), BIN],
  // Deno's own binary: the one in .bin is a wrapper that passes no signal on.
  Deno: [join(root, "node_modules/deno/deno"), "run", "-A", "npm:hookline"],
  "Node 22": [extra("node"), BIN],
  // What `npx` does. An older Node hands over to the Bun on the PATH.
  [`Node ${process.versions.node}`]: ["env", `PATH=${dev("")}:${process.env.PATH}`, process.execPath, BIN],
};

const install = (cwd, ...specs) =>
  run(cwd, ["npm", "install", "--no-audit", "--no-fund", "--prefer-offline", ...specs]);

/** As `npm init -y` leaves it, which is CommonJS. */
function project(name, ...specs) {
  const cwd = join(temp, name);
  mkdirSync(cwd);
  writeFileSync(join(cwd, "package.json"), JSON.stringify({ name, private: true, type: "commonjs" }));
  install(cwd, ...specs);
  return cwd;
}

/** HEAD with only the devDependencies that the build needs. npm would install them all, which takes most of a minute. */
function cloneForBuilding() {
  const clone = join(temp, "clone");
  run(root, ["git", "clone", "--quiet", "--depth=1", pathToFileURL(root).href, clone]);
  const path = join(clone, "package.json");
  const cloned = JSON.parse(readFileSync(path, "utf8"));
  const needed = ["bun", "bun-types", "typescript", "preact", "marked18", "@types/node"];
  cloned.devDependencies = Object.fromEntries(needed.map((name) => [name, cloned.devDependencies[name]]));
  writeFileSync(path, JSON.stringify(cloned));
  run(clone, ["git", "-c", "user.name=check", "-c", "user.email=check@example.com", "commit", "-qam", "Trim"]);
  return clone;
}

async function initAndServe(cwd, cli) {
  for (const name of ["hookline.config.ts", ".hookline"]) rmSync(join(cwd, name), { recursive: true, force: true });
  assert.equal(run(cwd, [...cli, "--version"]).trim(), manifest.version);
  run(cwd, [...cli, "init"]);
  assert.match(run(cwd, [...cli, "check", "--secret", `ghp_${"c3D4".repeat(9)}`]), /stayed in/);
  const ended = await withServer(cwd, [...cli, "serve", "--port", "0"], (url) => {
    expectHookedStream(url);
    expectConsole(url);
  });
  assert.deepEqual(ended, { code: 0, stderr: "" });
}

try {
  const packed = join(temp, "packed");
  if (!given) await step("npm pack", () => run(root, ["npm", "pack", "--pack-destination", temp]));
  await step("publint", () => run(root, [dev("publint"), "run", tarball, "--strict"]));
  await step("attw", () => run(root, [dev("attw"), tarball, "--profile", "esm-only"]));
  await step("install Node 22", () => project("extras", "node@22"));

  await step("install the tarball", () => project("packed", tarball));
  for (const [name, cli] of Object.entries(CLI)) await step(`tarball on ${name}`, () => initAndServe(packed, cli));

  const repository = pathToFileURL(given ? cloneForBuilding() : resolve(root));
  await step("install from git", () => project("cloned", `git+${repository.href}`));
  for (const [source, cwd] of Object.entries({ git: join(temp, "cloned"), ...(!given && { tarball: packed }) })) {
    for (const name of ["Bun", "Deno"])
      await step(`the README, from ${source} on ${name}`, () => runReadme(root, cwd, CLI[name]));
  }

  for (const [name, source] of Object.entries(FIXTURES)) writeFileSync(join(packed, name), source);
  for (const [name, config] of Object.entries({ "worker.js": "workerd.capnp", "durable.js": "durable.capnp" })) {
    await step(`bundle ${name} for the web`, () => {
      // Left external, or the bundler would hide one behind a polyfill.
      run(packed, [dev("bun"), "build", name, "--target=browser", "--external=node:*", "--outdir=web"]);
      const bundle = readFileSync(join(packed, "web", name), "utf8");
      assert.deepEqual(bundle.match(/(from|import|require)\s*\(?["'](node|bun):[^"']*/g), null);
    });
    await step(`${name} on workerd`, () =>
      withServer(packed, [dev("workerd"), "serve", config, "--control-fd=1"], (url) => {
        // Twice, because workerd ties timers and promises to the request that made them.
        expectHookedStream(url);
        expectHookedStream(url);
        expectConsole(url);
      }),
    );
  }
  await step("bun build --compile", async () => {
    const binary = join(temp, "binary");
    run(packed, [dev("bun"), "build", "binary.js", "--compile", `--outfile=${binary}`]);
    await withServer(temp, [binary], (url) => {
      expectHookedStream(url);
      expectConsole(url);
    });
  });

  // Last, so that all of the above has run without the optional peers.
  await step("a consumer's tsc", () => {
    install(packed, "@types/node@22", ...Object.entries(manifest.peerDependencies).map((peer) => peer.join("@")));
    run(packed, [dev("tsc")]);
  });
} finally {
  rmSync(temp, { recursive: true, force: true });
}
