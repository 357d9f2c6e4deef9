import { type Hook, type Model, mask } from "hookline";
import { expect, test } from "vitest";
import { serve } from "../../support/app.ts";
import { cuts, placeholdersIn, SPELL } from "./support.ts";

const VALUE = String.raw`a\\b\"c&Zz81kq`;
const IN_JSON = JSON.stringify(VALUE).slice(1, -1);

test.each([
  ["a file", `smtp_password = "${VALUE}"`, VALUE],
  ["JSON text", JSON.stringify({ output: `smtp_password = "${VALUE}"\n` }), IN_JSON],
])("in free-form input a value from %s is restored as it was found, at any cut", async (_, input, found) => {
  const write = (value: string, inHtml: string) => `${value}\nsave({"text":"${value}"}, '${value}', ${inHtml})`;
  const inputs: string[] = [];
  const model: Model = {
    name: "coder",
    async *stream({ messages }) {
      const [placeholder] = placeholdersIn(messages);
      for (const [index, pieces] of cuts(JSON.stringify(write(placeholder, SPELL.html(placeholder)))).entries()) {
        yield [{ type: "call", name: "exec", freeform: true }];
        for (const text of pieces) yield [{ type: "arguments", index, text }];
      }
      yield [{ type: "finish", reason: "length", usage: { inputTokens: 1, outputTokens: 1 } }];
    },
  };
  const reader: Hook = {
    name: "reader",
    aroundModel: (request, next) =>
      next(request).map((batch) => {
        for (const event of batch)
          if (event.type === "arguments") inputs[event.index] = (inputs[event.index] ?? "") + event.text;
        return batch;
      }),
  };
  const server = await serve({ agents: { main: { model, hooks: [reader, mask()] } } });
  await server.run({ input });
  expect(inputs.length).toBeGreaterThan(50);
  expect(new Set(inputs.map((text) => JSON.parse(text)))).toEqual(new Set([write(found, found)]));
});
