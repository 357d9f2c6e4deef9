import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const root = fileURLToPath(new URL(".", import.meta.url));

/**
 * Test files take turns in a few processes, which load the source once. A file gets a process of its own if its text
 * shows that it replaces a module, a global or the clock, or if it says `// @isolate` and why.
 */
const REPLACES_MODULE = /\bvi\s*\.(mock|doMock|resetModules)\(/;
const NEEDS_ISOLATION = /\bvi\s*\.(stubGlobal|useFakeTimers|setSystemTime)\(|\/\/ @isolate\b/;

const testFiles = readdirSync(join(root, "test"), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".test.ts"))
  .map((name) => `test/${name}`);
const filesThat = (pattern: RegExp) => testFiles.filter((path) => pattern.test(readFileSync(join(root, path), "utf8")));
const mocking = filesThat(REPLACES_MODULE);
const isolated = filesThat(NEEDS_ISOLATION);

/** With no earlier run to go by, vitest begins with the largest files. These are slow for their size. */
const SLOW = /\/test\/(property|examples|llama|types|docs|cli|console|runtimes)\b/;

/** Keeps every core busy to the end. The isolated files come last, since one in between would end a shared process. */
class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ project, moduleId }: TestSpecification) =>
      project.config.isolate ? 2 : SLOW.test(moduleId) ? 0 : 1;
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

const resolve = {
  alias: [
    { find: /^hookline$/, replacement: `${root}src/index.ts` },
    { find: /^hookline\/(.+)$/, replacement: `${root}src/$1.ts` },
  ],
};

/**
 * Bun is tuned for a process that runs the same code for hours. A test runs most code a few times, so its optimising
 * compilers cost more than they win. So do collections on a timer, a collector's own threads when every core is busy, and
 * giving memory back. The servers that tests start inherit these settings, while the stress and the package check run
 * with Bun's own.
 */
const env = {
  NODE_COMPILE_CACHE: join(root, "node_modules/.cache/compiled"),
  MIMALLOC_PURGE_DELAY: "20000",
  BUN_GC_TIMER_DISABLE: "1",
  BUN_JSC_numberOfGCMarkers: "1",
  BUN_JSC_useConcurrentGC: "0",
  BUN_JSC_thresholdForOptimizeSoon: "15000",
  BUN_JSC_thresholdForOptimizeAfterWarmUp: "15000",
  BUN_JSC_thresholdForOptimizeAfterLongWarmUp: "15000",
  BUN_JSC_thresholdForFTLOptimizeAfterWarmUp: "1000000",
};
/** Unless a module is to be replaced, Bun loads the source itself, which is quicker to load and to run. */
const server = { deps: { external: [new RegExp(`^${RegExp.escape(root)}src/`)] } };
const common = { env, testTimeout: 30_000, hookTimeout: 60_000 };

export default defineConfig({
  test: {
    globalSetup: "test/support/global-setup.ts",
    maxWorkers: 4,
    sequence: { sequencer: SlowFirst },
    projects: [
      { resolve, test: { ...common, name: "mocking", include: mocking } },
      { resolve, test: { ...common, name: "isolated", include: isolated, exclude: mocking, server } },
      {
        resolve,
        test: {
          ...common,
          name: "shared",
          include: ["test/**/*.test.ts"],
          exclude: [...mocking, ...isolated],
          isolate: false,
          server,
          setupFiles: "test/support/restore.ts",
        },
      },
    ],
  },
});
