// Bundles the console into src/console/bundle.js: a module of two strings, which any runtime or bundler can load.
import { rename, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";

const inConsole = (name: string) => fileURLToPath(new URL(`../src/console/${name}`, import.meta.url));

async function bundle(entry: string): Promise<string> {
  const { outputs } = await Bun.build({
    entrypoints: [inConsole(entry)],
    target: "browser",
    minify: true,
    jsx: { runtime: "automatic", importSource: "preact", development: false },
  });
  const [output] = outputs;
  if (!output || outputs.length > 1) throw new Error(`${entry} must bundle to one file, not ${outputs.length}`);
  return output.text();
}

const [script, stylesheet] = await Promise.all([bundle("main.tsx"), bundle("styles/index.css")]);
const source = `// Made by scripts/build-console.ts. It includes Preact (copyright Jason Miller) and marked (copyright MarkedJS and Christopher Jeffrey), both under the MIT licence.
export const script = ${JSON.stringify(script)};
export const stylesheet = ${JSON.stringify(stylesheet)};
`;

// A server that is running may load the bundle at any moment, so it must never be half written.
const draft = inConsole(`bundle.js.${process.pid}`);
await writeFile(draft, source);
await rename(draft, inConsole("bundle.js"));
