import { expect, test } from "vitest";
import { startCli } from "../support/cli.ts";

const CONFIG = `
import { demoModel, mask, redact } from "hookline";
const model = demoModel({ delayMs: 0 });
export default {
  agents: {
    inner: { model, internal: true, hooks: [{ name: "shout", onEvent() {} }] },
    main: { model, hooks: [mask(), { name: "new", enforce: false, onEvent() {} }] },
  },
  hooks: [redact({ patterns: [/T-\\d+/] })],
};`;

test("the banner has the presets that are on, and internal agents, which its curl line leaves out", async () => {
  const { startup } = await startCli({ config: CONFIG });
  expect(startup.agents).toMatchObject([
    { name: "inner", internal: true, skipped: [{ mode: "blocking", hooks: { onEvent: ["shout"] } }] },
    {
      name: "main",
      internal: false,
      hooks: { aroundModel: ["mask"] },
      unenforced: { onEvent: ["new"] },
      skipped: [],
      presets: { redact: [], mask: ["secrets", "pii"] },
    },
  ]);
  expect(startup.curl).toContain(`-d '{"input":"hello"}'`);
});

test("the banner says that embeddings skip beforeRun", async () => {
  const config = `import { demoModel } from "hookline";
    export default { agents: { main: { model: demoModel(), accepts: ["passthrough"] } }, hooks: [{ name: "guard", beforeRun() {} }] };`;
  const { startup } = await startCli({ config });
  expect(startup.agents[0].skipped).toMatchObject([{ routes: ["/v1/embeddings"], hooks: { beforeRun: ["guard"] } }]);
});
