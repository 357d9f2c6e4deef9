import { setTimeout as sleep } from "node:timers/promises";
import { inParallel } from "../../test/support/parallel.ts";
import { leftOf, type Scenario, site, times } from "./rig.ts";

const activeRuns = 50;

export const expiredApprovals: Scenario = async (rig) => {
  const [runs, approvalMs] = rig.short ? [150, 1500] : [2000, 15_000];
  const start = site(rig);
  const writer = await start({ approvalMs });
  await inParallel(16, Array(runs).keys(), () => writer.run({ agent: "pay" }));
  await writer.kill("SIGTERM");
  await sleep(approvalMs);

  const server = await start({ activeRuns });
  let refused = 0;
  const left = await leftOf(async () => {
    if ((await server.run({ agent: "gauge" })).status !== 200) refused++;
    return (await server.count("status=paused")) + (await server.count("status=running"));
  });
  return [
    [`model calls at once for ${runs} expired approvals`, (await server.gauge()).mostCalls, activeRuns],
    ["new runs refused meanwhile", refused, 0],
    ["runs that never ended", left, 0],
  ];
};

export const manySubAgents: Scenario = async (rig) => {
  const server = await site(rig)({ activeRuns });
  const parents = await times(2, () => server.run({ agent: "fan", input: "100" }));
  const answered = parents.flatMap(({ body }) => body.items).filter(({ status }) => status === "ok");
  return [
    ["model calls at once for 2 × 100 sub-agents", (await server.gauge()).mostCalls, activeRuns],
    ["sub-agents that gave no answer", 200 - answered.length, 0],
  ];
};

export const idleReaders: Scenario = async (rig) => {
  const clients = rig.short ? 4 : 40;
  const server = await site(rig)({ readerIdleMs: 500 });
  await times(clients, () => server.stall("POST", "/v1/runs/stream", '{"agent":"endless","input":"go"}'));
  const metric = async (name: string) =>
    Number(
      new RegExp(`^hookline_${name} (\\d+)`, "m").exec(await (await server.request("GET", "/metrics")).text())?.[1],
    );
  await leftOf(() => metric("active_runs"));
  return [
    [
      `runs not cancelled, of ${clients} that nobody reads`,
      clients - (await metric('runs_total{status="cancelled"}')),
      0,
    ],
    ["streams left open", await metric("open_streams"), 0],
  ];
};

export const hungAfterRun: Scenario = async (rig) => {
  const server = await site(rig)({}, ["--drain", "1"]);
  server.run({ agent: "hung" }).catch(() => {});
  await server.printed(/afterRun hangs/);
  const began = performance.now();
  await Promise.race([server.kill("SIGTERM"), sleep(30_000)]);
  return [["seconds to stop with --drain 1", Math.round((performance.now() - began) / 1000), 15]];
};
