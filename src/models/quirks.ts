import type { Decoder, Emit } from "./decoder.ts";
import type { ModelError, ModelRequest } from "./model.ts";
import type { Call, Protocol } from "./protocol.ts";
import { blamedSetting, type RefusedSettings, type Sampling, without } from "./sampling.ts";

/** Finds out, within one call, which quirks the provider has, and which settings it refuses. */
export class QuirkFinder {
  readonly #protocol: Protocol;
  readonly #refused: RefusedSettings;
  readonly #request: ModelRequest;
  /** Those that this call's refusals have pointed to. */
  readonly #suspected: string[] = [];
  #leftOut: readonly Sampling[];
  #call: Call;

  constructor(protocol: Protocol, refused: RefusedSettings, request: ModelRequest) {
    this.#protocol = protocol;
    this.#refused = refused;
    this.#request = request;
    this.#leftOut = refused.among(request.settings);
    this.#call = this.#begin();
  }

  body(): string {
    const known = [...this.#protocol.known].filter((name) => !this.#suspected.includes(name));
    return this.#call.body(new Set([...known, ...this.#suspected]));
  }

  /** For the answer to the last body. */
  decoder(emit: Emit): Decoder {
    return this.#call.decoder(emit);
  }

  /** Another body to send, if the refusal of `sent` shows a quirk that makes a difference to it. */
  rewrite(sent: string, failure: ModelError): string | undefined {
    if (failure.kind === "overflow") return undefined;
    const words = failure.message.slice(0, 8192);
    const setting = blamedSetting(words, without(this.#request.settings, this.#leftOut));
    if (setting) {
      this.#leftOut = [...this.#leftOut, setting];
      this.#call = this.#begin();
      return this.body();
    }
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
    if (this.#leftOut.length === 0) return;
    const { settings, monitor } = this.#request;
    for (const name of this.#refused.remember(settings, this.#leftOut))
      monitor?.warn(`the model's provider refuses the setting ${name}, so it is left out`);
  }

  #begin(): Call {
    return this.#protocol.begin({ ...this.#request, settings: without(this.#request.settings, this.#leftOut) });
  }
}
