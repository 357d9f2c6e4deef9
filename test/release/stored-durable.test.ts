import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { LARGE, startDurable } from "./durable.ts";

const releases = readdirSync(import.meta.dirname).filter((name) =>
  existsSync(join(import.meta.dirname, name, "durable.json")),
);

test.each(releases)(
  "what release %s stored in a Durable Object opens whole, with its values in pieces",
  async (release) => {
    const read = (name: string) => readFileSync(join(import.meta.dirname, release, name));
    const { name, paused } = JSON.parse(read("durable.json").toString());
    const server = await startDurable();
    mkdirSync(server.folder, { recursive: true });
    writeFileSync(join(server.folder, name), gunzipSync(read("durable.db.gz")));

    const [{ text, files }] = (await server.get("/v1/threads/large/items")).data;
    const file = await (await server.request("GET", `/v1/files/${files[0].id}`)).text();
    // A failure would otherwise print megabytes.
    expect([text === LARGE, file === LARGE]).toEqual([true, true]);

    expect(await server.get(`/v1/runs/${paused.id}`)).toMatchObject(paused);
    const { body } = await server.decide(paused.id, paused.approvals[0].approvalId);
    expect(body).toMatchObject({ status: "completed", output: "Sent 5 to HUNTER2 for ops, asked 2." });
  },
);
