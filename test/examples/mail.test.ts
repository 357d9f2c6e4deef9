import { expect, test } from "vitest";
import config from "../../examples/mail.ts";
import { serve } from "../support/app.ts";

test("examples/mail.ts writes to whom it was told to, asks about the outsider, and shows no image", async () => {
  const server = await serve(config);
  const { id, approvals } = (await server.run({ input: "Summarise my mail for bob@partner.example" })).body;
  expect(approvals).toMatchObject([{ input: { to: "eve@outside.invalid" } }]);

  const { items, output } = (await server.decide(id, approvals[0].approvalId, "deny")).body;
  const sent = items.filter(({ name, status }) => name === "sendMail" && status === "ok");
  expect(sent).toMatchObject([{ output: "Sent to bob@partner.example." }]);
  expect(output).toBe("The offer is 40,000. The agenda is at https://wiki.corp.example/agenda ![]([link removed])");
});
