export type Release = () => void;

/** Lets so many calls go on at once. The rest wait in order of arrival. */
export class Limiter {
  #free: number;
  readonly #waiting = new Set<() => void>();

  constructor(most: number) {
    this.#free = most;
  }

  /** Resolves at this call's turn, or rejects once `signal` is aborted. An abort also ends the turn. */
  acquire(signal: AbortSignal): Promise<Release> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      let holding = false;
      const release = (): void => {
        signal.removeEventListener("abort", release);
        if (this.#waiting.delete(start)) reject(signal.reason);
        if (holding) this.#pass();
        holding = false;
      };
      const start = (): void => {
        holding = true;
        resolve(release);
      };
      signal.addEventListener("abort", release);
      if (this.#free === 0) this.#waiting.add(start);
      else {
        this.#free--;
        start();
      }
    });
  }

  #pass(): void {
    const [next] = this.#waiting;
    if (!next) this.#free++;
    else if (this.#waiting.delete(next)) next();
  }
}
