import { mkdtempSync } from "node:fs";
import { describe } from "vitest";
import { sqliteStore } from "../../src/sqlite.ts";
import { storeSuite } from "./suite.ts";

describe("as a store", () => storeSuite(() => sqliteStore(`${mkdtempSync("/tmp/hl-st-")}/a.db`)));
