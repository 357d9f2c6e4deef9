// npm run openapi: writes the OpenAPI document from the table of routes.
import { writeFileSync } from "node:fs";
import { stringify } from "yaml";
import { describeRoutes } from "../src/server/openapi/document.ts";

const NOTICE = "Written by `npm run openapi`, from src/server/routes. Do not edit it.";

const json = JSON.stringify(await describeRoutes());
const yaml = `# ${NOTICE}\n${stringify(JSON.parse(json), { lineWidth: 120 })}`;

/** By path. A server imports the texts, since it may have no files to read, and Bun runs src/ with no build. */
export const FILES = {
  "openapi.yaml": yaml,
  "src/server/openapi/generated.ts": `// ${NOTICE}
export const json: string = ${JSON.stringify(json)};
export const yaml: string = ${JSON.stringify(yaml)};
`,
};

if (import.meta.main) {
  for (const [path, text] of Object.entries(FILES)) writeFileSync(new URL(`../${path}`, import.meta.url), text);
}
