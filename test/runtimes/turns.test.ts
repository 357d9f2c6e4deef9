import { expect, test } from "vitest";
import { COMMANDS, ROOT, runCli } from "../support/cli.ts";

test("on Deno, work that goes in slices lets sockets be served", async () => {
  const script = `import { nextTurn } from ${JSON.stringify(`${ROOT}src/util/pace.ts`)};
    const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
    const [near, far] = await Promise.all([Deno.connect(listener.addr), listener.accept()]);
    let reads = 0;
    (async () => {
      for (; ; reads++) await Promise.all([far.read(new Uint8Array(1)), near.write(new Uint8Array(1))]);
    })();
    for (let i = 0; i < 800; i++) await nextTurn();
    console.log(reads);
    Deno.exit();`;
  const { stdout } = await runCli(["eval", script], { command: COMMANDS.deno.slice(0, 1) });
  // With no timers among the turns there are about 13.
  expect(Number(stdout)).toBeGreaterThan(40);
});
