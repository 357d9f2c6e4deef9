export type Defer = (cleanUp: () => unknown) => void;

/** `cleanUp` does all that has been deferred and is not yet done, the latest first. */
export function cleanUps() {
  const stack: (() => unknown)[] = [];
  const defer: Defer = (cleanUp) => void stack.push(cleanUp);
  async function cleanUp(): Promise<void> {
    while (stack.length > 0) await stack.pop()?.();
  }
  return { defer, cleanUp };
}
