// The client of the `agent` job: a coding agent that reads this project's source, and resends all of it each turn.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const SOURCE = join(import.meta.dirname, "../src");
const READ = {
  name: "read",
  description: "Reads a part of a file.",
  parameters: { type: "object", properties: { path: { type: "string" } }, required: ["path"] },
};

const files = readdirSync(SOURCE, { recursive: true, encoding: "utf8" })
  .filter((path) => /^(?:runtime|hooks|store|models)\/.*\.ts$/.test(path))
  .sort()
  .map((path) => ({ path, text: readFileSync(join(SOURCE, path), "utf8") }));

/** One conversation. No two seeds share a result, so a server can only save work that this conversation has caused. */
export class CodingSession {
  readonly #seed: number;
  readonly #messages: object[];
  #reads = 0;

  /** It begins with about `bytes` of whole files. */
  constructor(seed: number, bytes: number) {
    this.#seed = seed;
    this.#messages = [
      { role: "system", content: "You are a coding agent. Read what you need, and then make the change." },
      { role: "user", content: `Find out why run ${seed} failed.` },
    ];
    for (let size = 0; size < bytes; ) {
      const { path, text } = files[this.#reads % files.length]!;
      this.#add(`call_${this.#reads}`, null, JSON.stringify({ path }), text);
      size += text.length;
    }
  }

  get request(): object {
    return { messages: this.#messages, tools: [{ type: "function", function: READ }] };
  }

  /** Adds the model's reply, which is a stream of Chat Completions, and 1 kB as the result of its call. */
  answer(stream: string): void {
    const deltas = (stream.match(/(?<=^data: )\{.*/gm) ?? []).map((data) => JSON.parse(data).choices[0]?.delta ?? {});
    const calls = deltas.flatMap((delta) => delta.tool_calls ?? []);
    if (calls.length === 0) throw new Error("the reply has no call");
    const said = deltas.map(({ content }) => content ?? "").join("");
    const input = calls.map((call) => call.function?.arguments ?? "").join("");
    this.#add(calls[0].id, said, input, files[this.#reads % files.length]!.text.slice(0, 1000));
  }

  /** One result in ten has an address, and one in twenty a token. */
  #add(id: string, content: string | null, input: string, text: string): void {
    const n = this.#reads++;
    const author = n % 10 === 0 ? `// Maintainer: dev${n}.${this.#seed}@example.com\n` : "";
    const token = n % 20 === 5 ? `const TOKEN = "ghp_${`${n}x${this.#seed}`.padEnd(36, "Zx81Qw7Lm")}";\n` : "";
    this.#messages.push(
      {
        role: "assistant",
        content,
        tool_calls: [{ id, type: "function", function: { name: "read", arguments: input } }],
      },
      { role: "tool", tool_call_id: id, content: `// Read ${n} of session ${this.#seed}\n${author}${token}${text}` },
    );
  }
}
