import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { fill } from "../../test/store/postgres-fill.ts";
import { project, ROOT } from "../../test/support/cli.ts";
import { querySql, skipPgBouncer, startPgBouncer } from "../../test/support/postgres.ts";
import { leftOf, type Scenario, site, times } from "./rig.ts";

const TURNS = 50;

export const retention: Scenario = async (rig) => {
  if (!rig.postgres) return undefined;
  const [threads, framesPerRun] = rig.short ? [10, 50] : [200, 100];
  const url = await rig.postgres.freshDatabase();
  const start = site(rig, url);
  const writer = await start();
  await fill(url, 1, threads * TURNS, TURNS);
  // A paced answer has a row for each delta.
  const frames = `SELECT seq, n, n, '{}' FROM hookline_runs, generate_series(1, ${framesPerRun}) AS n`;
  await querySql(url, `INSERT INTO hookline_frames ${frames}`);
  await writer.run({ agent: "pay" });
  await writer.kill("SIGTERM");

  const rows = async () => {
    const counts = ["frames", "runs", "threads"].map((table) => `(SELECT count(*) FROM hookline_${table})`);
    return Number((await querySql(url, `SELECT ${counts.join(" + ")} AS count`))[0]?.count);
  };
  const all = await rows();
  const first = await start({ retentionMs: 1 });
  // The signal comes as soon as any row has gone.
  await leftOf(async () => Number((await rows()) === all));
  const exit = await first.kill("SIGTERM");
  const second = await start({ retentionMs: 1 });
  const left = await leftOf(rows);
  const logs = [...first.logs(), ...second.logs()];
  return [
    [`rows left of ${all}`, left, 0],
    ["bad exits at a SIGTERM in the middle", Number(exit !== 0), 0],
    ["paused runs deleted without being ended", Number(!logs.some(({ msg }) => msg === "run cancelled")), 0],
    ["errors logged", logs.filter(({ level }) => level === "error").length, 0],
  ];
};

export const pgBouncer: Scenario = async (rig) => {
  if (!rig.postgres || skipPgBouncer) return undefined;
  const bouncer = await startPgBouncer(await rig.postgres.freshDatabase(), "pool_mode = session");
  rig.defer(bouncer.close);
  const server = await site(rig, bouncer.url)();
  const runs = await times(rig.short ? 30 : 500, async () => {
    const { id, approvals } = (await server.run({ agent: "pay" })).body;
    return approvals?.[0] && (await server.decide(id, approvals[0].approvalId)).body;
  });
  return [
    [`of ${runs.length} approved runs, not completed`, runs.filter((run) => run?.status !== "completed").length, 0],
  ];
};

export const fullDisk: Scenario = async ({ defer, short }) => {
  // It has one size, and `npm test` runs that.
  if (short) return undefined;
  const folder = project(defer);
  // The disk is mounted for this one process.
  const mount = ["-rm", "sh", "-c", 'mount -t tmpfs -o size=64m none "$0" && exec "$@"', folder];
  if (spawnSync("unshare", [...mount, "true"]).status !== 0) return undefined;
  const script = join(ROOT, "test/store/small-disk-process.ts");
  const { stdout, stderr } = spawnSync("unshare", [...mount, process.execPath, script, folder], { encoding: "utf8" });
  const last = stdout.trim().split("\n").at(-1);
  if (!last) throw new Error(stderr);
  const { readyWhenFull, ...freed } = JSON.parse(last);
  return [
    ["probes that passed on a full disk", Number(readyWhenFull), 0],
    [
      "ways to free room that failed",
      Object.values(freed).filter((did) => did !== true && did !== "deleted").length,
      0,
    ],
  ];
};
