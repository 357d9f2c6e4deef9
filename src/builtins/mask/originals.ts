/** What a placeholder stands for. */
export interface Original {
  /** As it was written in the prompt. */
  readonly value: string;
  /** Without its escapes, if it was only ever written as a string in JSON text. */
  readonly decoded: string | undefined;
}

/** The values of one request by their placeholders. */
export class Originals {
  readonly #values = new Map<string, Original>();
  #sorted: string[] | undefined;

  get isEmpty(): boolean {
    return this.#values.size === 0;
  }

  set(placeholder: string, original: Original): void {
    if (original.decoded === undefined || !this.#values.has(placeholder)) this.#values.set(placeholder, original);
  }

  get(placeholder: string): Original | undefined {
    return this.#values.get(placeholder);
  }

  /** Whether a placeholder begins with `text`. */
  hasPrefix(text: string): boolean {
    this.#sorted ??= [...this.#values.keys()].sort();
    let low = 0;
    for (let high = this.#sorted.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if ((this.#sorted[middle] as string) < text) low = middle + 1;
      else high = middle;
    }
    return this.#sorted[low]?.startsWith(text) ?? false;
  }
}
