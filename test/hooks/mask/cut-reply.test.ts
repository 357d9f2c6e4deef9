import { type Hook, type MaskOptions, mask } from "hookline";
import { testRun } from "hookline/testing";
import { expect, test } from "vitest";
import { serveScript } from "../../support/app.ts";
import { PASSWORD, placeholdersIn, untagged } from "./support.ts";

const EMAIL = "ann.lindqvist@example.com";

/** Lets out all but the last three characters of an answer, and then fails the run. */
const cutOff: Hook = {
  name: "cut-off",
  onText: ({ channel }) =>
    channel === "text" ? { push: (text) => text.slice(0, -3), flush: () => Promise.reject(new Error()) } : undefined,
};

test.each([
  ["has a shape", `Write to ${EMAIL}`, EMAIL.slice(0, -3), "<EMAIL>"],
  ["has only a label", `password: ${PASSWORD}`, PASSWORD.slice(0, -3), "<SECRET>"],
])("a stored reply that was cut inside a value that %s is masked in the next turn", async (_, input, start, masked) => {
  const server = await serveScript((request) => `It is ${placeholdersIn(request)[0]}`, { hooks: [mask(), cutOff] });
  await server.stream({ threadId: "t", input });
  expect((await server.get("/v1/threads/t/items")).data.at(-1).text).toBe(`It is ${start}`);

  await server.stream({ threadId: "t", input: "And now?" });
  expect(untagged(server.model.requests[1].messages[1].content)).toBe(`It is ${masked}`);
});

/** What the model is sent of a reply in a client's own history, and what the client gets when it says that back. */
async function resend(question: string, reply: string, options?: MaskOptions) {
  const input = [
    { role: "user", content: question },
    { role: "assistant", content: reply },
    { role: "user", content: "Go on" },
  ] as const;
  const again = ({ messages }) => messages[1].content;
  const { requests, text } = await testRun({ hooks: [mask(options)] }, again, { input: [...input] });
  return { sent: untagged(requests[0].messages[1].content), text };
}

test("wherever a resent reply was cut, at most five characters of the value are sent, and all come back", async () => {
  for (let length = 1; length <= PASSWORD.length; length++) {
    const reply = `It is ${PASSWORD.slice(0, length)}`;
    const sent = length < 6 ? reply : "It is <SECRET>";
    expect(await resend(`password: ${PASSWORD}`, reply)).toEqual({ sent, text: reply });
  }
});

test("the start of a value is left if more follows it, or if it is an ordinary word and the spread is strong", async () => {
  const question = "password: postgres-4Hq9x";
  expect((await resend(question, "Use postgres.")).sent).toBe("Use postgres.");
  expect((await resend(question, "Use postgres", { spread: "strong" })).sent).toBe("Use postgres");
  expect((await resend(question, "Use postgres-4H", { spread: "strong" })).sent).toBe("Use <SECRET>");
});
