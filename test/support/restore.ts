// Runs before each test file that shares its process, so that none inherits what another, or its helpers, changed.
import { afterAll, vi } from "vitest";

const env = { ...process.env };

afterAll(() => {
  vi.useRealTimers().unstubAllGlobals().unstubAllEnvs();
  for (const name of Object.keys(process.env)) if (!(name in env)) delete process.env[name];
  for (const [name, value] of Object.entries(env)) if (process.env[name] !== value) process.env[name] = value;
});
