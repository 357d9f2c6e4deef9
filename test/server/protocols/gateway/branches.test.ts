import { mask } from "hookline";
import { expect, test } from "vitest";
import { calling, spyTool } from "../../../support/tools.ts";
import { openaiClient } from "../clients.ts";
import { serveGateway, user, WIRES } from "./support.ts";

const { body, result } = WIRES.Responses;

/** A server whose hook notes each run's question in `ctx.threadState`, and reports what it found there. */
async function serveNoting(script = () => "Yes.") {
  const found: object[] = [];
  const noting = {
    name: "note",
    beforeRun({ input }, ctx) {
      found.push({ ...ctx.threadState });
      const last = input.findLast(({ role }) => role === "user").content;
      Object.assign(ctx.threadState, { [last]: true, last });
    },
  };
  const server = await serveGateway(script, {}, { hooks: [noting] });
  const ask = (input: unknown, previous?: { id: string }) =>
    openaiClient(server.url).responses.create({ ...body(input, ["find"]), previous_response_id: previous?.id });
  return { ask, found };
}

const reference = ({ output }) => ({ type: "item_reference", id: output.at(-1).id });

test("a branch inherits its thread's state, and what it adds stays its own", async () => {
  const { ask, found } = await serveNoting();
  const a = await ask("a");
  const b = await ask("b", a);
  const c = await ask("c", a);
  expect(found.at(-1)).toMatchObject({ a: true });
  await ask("d", c);
  expect(found.at(-1)).toMatchObject({ a: true, c: true });
  await ask("e", b);
  expect(found.at(-1)).toEqual({ a: true, b: true, last: "b" });
});

test("so does a branch that answers a call again", async () => {
  const { ask, found } = await serveNoting((_, call) => (call === 0 ? calling("find") : "Yes."));
  const called = await ask("a");
  await ask([result(called.output[0].call_id, "one"), user("b")], called);
  await ask([result(called.output[0].call_id, "two"), user("c")], called);
  expect(found.at(-1)).toMatchObject({ a: true });
});

test("references inherit from each of their threads, and the newest wins", async () => {
  const { ask, found } = await serveNoting();
  const a = await ask("a");
  await expect.poll(() => Date.now()).toBeGreaterThan(Date.now());
  const b = await ask("b");
  for (const order of [
    [a, b],
    [b, a],
  ]) {
    await ask([...order.map(reference), user("c")]);
    expect(found.at(-1)).toEqual({ a: true, b: true, last: "b" });
  }
  await ask("unrelated");
  expect(found.at(-1)).toEqual({});
});

test("a thread that goes on inherits from the thread of a reference", async () => {
  const { ask, found } = await serveNoting();
  const [a, b] = [await ask("a"), await ask("b")];
  await ask([reference(a), user("c")], b);
  expect(found.at(-1)).toEqual({ a: true, b: true, last: "b" });
});

test("a value that only its label gave away stays masked on a branch and in a reference", async () => {
  const password = "Xk7qPz93mWv2Lr";
  const script = ({ messages }, call: number) =>
    call === 0 ? calling("vault") : call === 1 ? `It is ${messages.at(-1).output.password} now.` : "Yes.";
  const server = await serveGateway(script, { tools: { vault: spyTool(() => ({ password })) } }, { hooks: [mask()] });
  const { responses } = openaiClient(server.url);
  const first = await responses.create(body("a"));
  expect(first.output_text).toContain(password);
  for (const input of ["b", "c"]) await responses.create({ ...body(input), previous_response_id: first.id });
  await responses.create(body([reference(first), user("d")]));
  const sent = server.model.requests.slice(2).map(({ messages }) => JSON.stringify(messages));
  expect(sent.map((text) => [text.includes("It is"), text.includes(password)])).toEqual(Array(3).fill([true, false]));
});
