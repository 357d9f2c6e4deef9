import type { ModelError } from "./model.ts";
import type { Call, Protocol } from "./protocol.ts";

/** Finds out, within one call, which quirks the provider has. */
export class QuirkFinder {
  readonly #protocol: Protocol;
  readonly #call: Call;
  /** Those that this call's refusals have pointed to. */
  readonly #suspected: string[] = [];

  constructor(protocol: Protocol, call: Call) {
    this.#protocol = protocol;
    this.#call = call;
  }

  body(): string {
    const known = [...this.#protocol.known].filter((name) => !this.#suspected.includes(name));
    return this.#call.body(new Set([...known, ...this.#suspected]));
  }

  /** Another body to send, if the refusal of `sent` shows a quirk that makes a difference to it. */
  rewrite(sent: string, failure: ModelError): string | undefined {
    if (failure.kind === "overflow") return undefined;
    const words = failure.message.slice(0, 8192);
    for (const [name, { refusal }] of Object.entries(this.#protocol.quirks)) {
      if (this.#suspected.includes(name) || !refusal.test(words)) continue;
      this.#suspected.push(name);
      const body = this.body();
      if (body !== sent) return body;
      this.#suspected.pop();
    }
    return undefined;
  }

  /** The provider has taken the request, so later calls are written in the same way from the start. */
  confirm(): void {
    const { quirks, known } = this.#protocol;
    for (const name of this.#suspected) {
      known.delete(name);
      if (!quirks[name]?.passing) known.add(name);
    }
  }
}
