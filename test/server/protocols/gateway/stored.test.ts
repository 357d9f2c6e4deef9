import { expect, test, vi } from "vitest";
import { onEveryStore } from "../../../support/stores.ts";
import { calling, spyTool } from "../../../support/tools.ts";
import { openaiClient } from "../clients.ts";
import { outline, serveGateway, user, WIRES } from "./support.ts";

const { body, result } = WIRES.Responses;

const asker =
  ({ url }, headers = {}) =>
  (input: unknown, previous?: { id: string }) =>
    openaiClient(url, headers).responses.create({ ...body(input, ["find"]), previous_response_id: previous?.id });

const lastSent = ({ model }) => outline(model.requests.at(-1));

test("previous_response_id goes on with the thread, the agent's own calls included", async () => {
  const server = await serveGateway([calling("clock"), "A.", "B."], { tools: { clock: spyTool(() => "noon") } });
  const ask = asker(server);
  await ask([user("b"), user("c")], await ask("a"));
  expect(lastSent(server)).toEqual([
    "user: a",
    "assistant: clock()",
    "tool: noon",
    "assistant: A.",
    "user: b",
    "user: c",
  ]);
  expect((await server.get("/v1/threads")).data).toHaveLength(1);
});

test("an earlier response branches, with its files and the caller's calls, and both branches go on", async () => {
  const server = await serveGateway([calling("find"), "A.", "B.", "C.", "D.", "E."]);
  const ask = asker(server);
  const image = { type: "input_image", image_url: "data:image/png;base64,AAAA" };
  const called = await ask([user([{ type: "input_text", text: "a" }, image])]);
  const a = await ask([result(called.output[0].call_id, "found")], called);
  const b = await ask("b", a);
  const c = await ask("c", a);
  const trunk = ["user: a", "assistant: find()", "tool: found", "assistant: A."];
  expect(lastSent(server)).toEqual([...trunk, "user: c"]);
  expect(server.model.requests.at(-1).messages[0].files).toEqual([{ mediaType: "image/png", data: "AAAA" }]);

  await ask("d", b);
  expect(lastSent(server)).toEqual([...trunk, "user: b", "assistant: B.", "user: d"]);
  await ask("e", c);
  expect(lastSent(server)).toEqual([...trunk, "user: c", "assistant: C.", "user: e"]);
});

test("a call that was answered can be answered again, on a branch from that call", async () => {
  const server = await serveGateway([calling("find"), calling("find"), "Other."]);
  const ask = asker(server);
  const called = await ask("a");
  await ask([result(called.output[0].call_id, "one")], called);
  await ask([result(called.output[0].call_id, "two")], called);
  expect(lastSent(server)).toEqual(["user: a", "assistant: find()", "tool: two"]);
});

test("results that a message follows give the model each call once", async () => {
  const server = await serveGateway([calling("find"), "Done."]);
  const ask = asker(server);
  const called = await ask("a");
  await ask([result(called.output[0].call_id, "found"), user("b")], called);
  expect(lastSent(server)).toEqual(["user: a", "assistant: find()", "tool: found", "user: b"]);
});

test("two requests that follow one response at once do not see each other", async () => {
  const server = await serveGateway(() => "Yes.");
  const ask = asker(server);
  const first = await ask("a");
  await Promise.all(["b", "c", "d"].map((input) => ask(input, first)));
  expect(server.model.requests.slice(1).map(({ messages }) => messages.length)).toEqual([3, 3, 3]);
});

test("a response that waits for results refuses a request with none", async () => {
  const server = await serveGateway([calling("find")]);
  const ask = asker(server);
  await expect(ask("b", await ask("a"))).rejects.toMatchObject({ status: 400, param: "previous_response_id" });
});

const rule = (content: string) => ({ role: "developer", content });

onEveryStore((database) => {
  test("system messages hold for every response that follows, and instructions for one", async () => {
    const store = (await database()).open();
    const write = vi.spyOn(store, "write");
    const server = await serveGateway([calling("find"), "A.", "B.", "C.", "D.", "E."], {}, { store });
    const { responses } = openaiClient(server.url);
    const ask = asker(server);
    const called = await responses.create({
      ...body([rule("Be careful."), user("a")], ["find"]),
      instructions: "Once.",
    });
    const a = await ask([result(called.output[0].call_id, "x"), rule("Be brief.")], called);
    const b = await ask([rule("Be brief."), rule("Rhyme."), user("b")], a);
    await responses.create({ ...body("branch"), instructions: "Now.", previous_response_id: a.id });
    await ask("d", b);
    await ask("unrelated");
    expect(server.model.requests.map(({ instructions }) => instructions.split("\n\n").join(" "))).toEqual([
      "Once. Be careful.",
      "Be careful. Be brief.",
      "Be careful. Be brief. Rhyme.",
      "Now. Be careful. Be brief.",
      "Be careful. Be brief. Rhyme.",
      "",
    ]);
    const written = write.mock.calls.flatMap(([, , change]) => [
      JSON.stringify(change),
      ...(change.blobs ?? []).map(({ bytes }) => new TextDecoder().decode(bytes)),
    ]);
    expect(written.join()).not.toContain("careful");
  });
});

test("system messages that pile up past the body limit are refused", async () => {
  const ask = asker(await serveGateway(() => "Yes.", {}, { limits: { bodyBytes: 2000 } }));
  const first = await ask([rule("a".repeat(1200)), user("a")]);
  await expect(ask([rule("b".repeat(1200)), user("b")], first)).rejects.toThrow(/400.*use instructions/);
});

test("a call may be sent back by reference", async () => {
  const server = await serveGateway([{ reasoning: "Hm.", text: "So.", ...calling("find") }, "Done."]);
  const ask = asker(server);
  const { output } = await ask("a");
  await ask([user("a"), ...output.map(({ id }) => ({ type: "item_reference", id })), result(output[2].call_id, "x")]);
  expect((await server.get("/v1/runs")).data).toMatchObject([{ output: "Done." }]);
});

test.each([
  ["another user", { "x-who": "acme bob user" }],
  ["an admin", { "x-who": "acme root admin" }],
  ["another tenant", { "x-who": "other ada user" }],
])("%s can neither continue a response nor refer to its items", async (_, headers) => {
  const auth = (request: Request) => {
    const [tenant, user, role] = request.headers.get("x-who").split(" ");
    return { tenant, user, role };
  };
  const server = await serveGateway(["Private."], {}, { auth });
  const first = await asker(server, { "x-who": "acme ada user" })("a");
  const ask = asker(server, headers);
  await expect(ask("b", first)).rejects.toMatchObject({ status: 404, param: "previous_response_id" });
  await expect(ask([{ id: first.output[0].id }, user("b")])).rejects.toMatchObject({ status: 404, param: "input[0]" });
  await expect(ask("b", { id: "resp_from_elsewhere" })).rejects.toMatchObject({ status: 404 });
});
