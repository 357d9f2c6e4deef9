import { writeFileSync } from "node:fs";
import { writeDocument } from "../src/server/openapi/document.ts";

writeFileSync(new URL("../openapi.yaml", import.meta.url), writeDocument().yaml);
