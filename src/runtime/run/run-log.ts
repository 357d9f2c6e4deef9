import type { RunHooks } from "../../hooks/run-hooks.ts";
import { filterString } from "../../hooks/text-filters.ts";
import { describeThrown, isInstance, messageOf } from "../../util/thrown.ts";
import type { Log, LogFields } from "../process/log.ts";

/** One run's lines in the log. Every word that it takes from something thrown passes the text filters. */
export class RunLog {
  readonly #log: Log;
  readonly #messages: boolean;
  readonly #hooks: RunHooks;
  readonly #filtering: Promise<void>[] = [];

  constructor(log: Log, messages: boolean, hooks: RunHooks) {
    this.#log = log;
    this.#messages = messages;
    this.#hooks = hooks;
  }

  /** For hookline's own words, and names from the startup module. */
  write(...[level, msg, fields]: Parameters<Log>): void {
    this.#log(level, msg, { runId: this.#hooks.context.runId, ...fields });
  }

  /** Adds the class and stack of what was thrown, and its message if `log.messages` asks for that. */
  thrown(level: "warn" | "error", msg: string, thrown: unknown, fields?: LogFields): void {
    const write = (error?: LogFields[string]) => this.write(level, msg, { ...fields, error });
    const unfiltered = { class: isInstance(thrown, Error) ? "Error" : typeof thrown, stack: [] };
    if (thrown === undefined) write();
    else if (this.#hooks.hasFailed("onText")) write(unfiltered);
    else this.#filtering.push(this.#describe(thrown).then(write, () => write(unfiltered)));
  }

  /** Waits for the lines that are still passing the filters. */
  async drain(): Promise<void> {
    while (this.#filtering.length > 0) await this.#filtering.pop();
  }

  async #describe(thrown: unknown): Promise<LogFields[string]> {
    const filter = (text: string) => filterString(this.#hooks.at("onText"), "notice", text);
    const raw = describeThrown(thrown);
    const [name = "", ...stack] = (await filter([raw.class, ...raw.stack].join("\n"))).split("\n");
    const message = this.#messages && (await filter(messageOf(thrown)));
    return { class: name, stack, ...(message && { message }) };
  }
}
