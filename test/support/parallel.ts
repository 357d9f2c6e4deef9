/** Does `work` for each of `inputs`, `width` at a time. */
export async function inParallel<T>(width: number, inputs: Iterable<T>, work: (input: T) => Promise<unknown>) {
  const queue = inputs[Symbol.iterator]();
  const worker = async () => {
    for (let next = queue.next(); !next.done; next = queue.next()) await work(next.value);
  };
  await Promise.all(Array.from({ length: width }, worker));
}
