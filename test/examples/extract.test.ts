import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { sqliteStore } from "hookline/sqlite";
import { expect, onTestFinished, test } from "vitest";
import { scratch, serveScript } from "../support/app.ts";
import { COMMANDS, ROOT } from "../support/cli.ts";
import { startUpstream } from "../support/upstream.ts";

async function extract(cwd: string, args: string[] = [], more: Record<string, string> = {}) {
  const env = { ...process.env, HOOKLINE_MODEL: "", ...more };
  const child = spawn(COMMANDS.bun[0], [join(ROOT, "examples/extract/extract.ts"), ...args], { cwd, env });
  onTestFinished(() => void child.kill());
  const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  return { status, stderr, lines: stdout.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : [])) };
}

test("200 documents become typed JSON, and a second start does none of them again", async () => {
  const cwd = scratch();
  const first = await extract(cwd);
  expect([first.status, first.stderr]).toEqual([0, "Extracted 200 of 200 documents.\n"]);
  expect(new Set(first.lines.map(({ invoice }) => invoice.number)).size).toBe(200);
  expect(first.lines[199]).toEqual({
    document: "invoice-1200.txt",
    invoice: { number: "INV-1200", vendor: "Supplier 4", contact: "billing@supplier4.example.com", total: 268.75 },
  });

  expect(await extract(cwd)).toEqual(first);
  const server = await serveScript([], {}, { store: sqliteStore(join(cwd, ".hookline/extract.db")) });
  const { data } = await server.get("/v1/runs?limit=1000");
  expect(data.map(({ mode, status }) => `${mode} ${status}`)).toEqual(Array(200).fill("blocking completed"));
}, 90_000);

test("a document that is not text, or not an invoice, is reported and spoils no other", async () => {
  const cwd = scratch();
  mkdirSync(join(cwd, "in"));
  writeFileSync(join(cwd, "in/a.txt"), Buffer.from("\ufeffNumber: 7\r\nTotal: 3\r\n", "utf16le"));
  writeFileSync(join(cwd, "in/b.txt"), "A shopping list");
  writeFileSync(join(cwd, "in/c.bin"), Buffer.from([0x80, 0x81, 0xc0]));
  expect(await extract(cwd, ["in"])).toMatchObject({
    status: 1,
    lines: [
      { invoice: { number: "7", total: 3 } },
      { error: "The invoice's number is not in the document." },
      { error: expect.stringContaining("not UTF-8") },
    ],
  });
});

test("a job that failed is done at the next start, and the provider never reads the address", async () => {
  const upstream = await startUpstream([{ status: 401 }]);
  onTestFinished(() => upstream.close());
  const cwd = scratch();
  mkdirSync(join(cwd, "in"));
  writeFileSync(join(cwd, "in/a.txt"), "Number: 7\nContact: billing@example.com");
  const failed = await extract(cwd, ["in"], { HOOKLINE_MODEL: "mock", OPENAI_BASE_URL: upstream.baseUrl });
  expect(failed.lines).toMatchObject([{ error: expect.stringContaining("401") }]);
  expect(JSON.stringify(upstream.requests[0].body)).toMatch(/Contact: <EMAIL_\w+>/);
  expect((await extract(cwd, ["in"])).lines).toMatchObject([{ invoice: { contact: "billing@example.com" } }]);
});
