import { mask, type Store, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
import { PEOPLE } from "../support/people.ts";
import { releaseModule } from "./module.ts";

/** The module for what format 2 added, which lies in a tenant of its own: owners, files, summaries, waits and the ledger. */
export function shopModule(store: Store) {
  const model = scriptedModel(({ messages }) => {
    const last = messages.at(-1);
    if (last.role === "tool") return messages.flatMap(({ output }) => output ?? []).join(" ");
    if (last.content !== "order") return `Seen ${last.content}`;
    return { text: "Ordering.", calls: [{ name: "order", input: { count: "all" } }, { name: "locate" }] };
  });
  const input = z.object({ count: z.string().transform(() => Infinity) });
  const tools = {
    order: tool({ description: "Order", input, run: ({ count }, { auth }) => `${count} for ${auth.user}` }),
    locate: tool({ description: "Locate", input: z.object({}) }),
  };
  const hooks = [mask(), { name: "careful", match: "order", beforeTool: () => ({ ask: "Order?" }), afterAnswer() {} }];
  const compaction = { maxTokens: 300, keepLast: 2, model: scriptedModel(() => "THE GIST") };
  const { limits, log } = releaseModule(store);
  return {
    agents: { shop: { model, tools, hooks, compaction, accepts: ["files"] } },
    auth: PEOPLE,
    limits,
    log,
    store,
  };
}

/** Makes Ann's threads, and gives what each of the routes that read them answered. */
export async function fillShop(server) {
  const ann = server.as("ann");
  const history = Array.from({ length: 9 }, (_, i) => ({
    role: i % 2 ? "assistant" : "user",
    content: `${i} ${"word ".repeat(40)}`,
  }));
  await ann.run({ threadId: "long", input: history });
  const files = [{ mediaType: "text/plain", name: "a.txt", data: btoa("password: hunter2-hunter2") }];
  const { body: first } = await ann.run({ threadId: "edited", input: "first" });
  const { body: edit } = await ann.run({ replace: first.id, input: [{ role: "user", content: "second", files }] });
  await ann.request("PATCH", "/v1/threads/edited", { title: "Renamed" });
  await ann.run({ threadId: "waiting", input: "order" });

  const paths = ["runs", "threads", "threads/long/items", "threads/edited/items", `runs/${first.id}`, "usage?by=model"];
  const reads = await Promise.all(paths.map(async (path) => [`/v1/${path}`, await ann.get(`/v1/${path}`)]));
  return { reads: Object.fromEntries(reads), fileId: edit.items[0].files[0].id };
}
