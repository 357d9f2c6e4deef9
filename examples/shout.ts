// One hook rewrites the text as it streams, and another keeps an event from the client.
//   bun src/cli.ts serve --config examples/shout.ts
import { defineConfig, defineHook, demoModel } from "hookline";

export default defineConfig({
  agents: { assistant: { model: demoModel() } },
  hooks: [
    defineHook({
      name: "shout",
      events: ["text.delta"],
      onEvent: (event) => ({ ...event, text: event.text.toUpperCase() }),
    }),
    { name: "no-output-ready", events: ["output.ready"], onEvent: () => null },
  ],
});
