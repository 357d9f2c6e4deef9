import type { Runtime } from "../runtime/runtime.ts";

const utf8 = new TextEncoder();

/**
 * A body that is read as its client takes it. The first piece is read at once, so that a failure then has its status,
 * and so is the second, so that a body of one piece has its length. A later failure is the last line, and says so.
 */
export async function bodyOf(
  pieces: AsyncGenerator<string, void>,
  runtime: Pick<Runtime, "refusal">,
): Promise<string | ReadableStream<Uint8Array>> {
  const first = (await pieces.next()).value ?? "";
  let isMidLine = false;
  let ahead: Promise<IteratorResult<string, void>> | undefined = pieces.next();
  if ((await ahead.catch(() => undefined))?.done) return first;

  const write = (controller: ReadableStreamDefaultController<Uint8Array>, piece: string) => {
    isMidLine = !piece.endsWith("\n");
    controller.enqueue(utf8.encode(piece));
  };
  return new ReadableStream({
    start: (controller) => write(controller, first),
    async pull(controller) {
      const next = ahead ?? pieces.next();
      ahead = undefined;
      try {
        const { done, value } = await next;
        if (!done) return write(controller, value);
      } catch (error) {
        const { code, message } = runtime.refusal(error);
        write(controller, `${isMidLine ? "\n" : ""}${JSON.stringify({ type: "error", error: { code, message } })}\n`);
      }
      controller.close();
    },
    cancel: async () => void (await pieces.return()),
  });
}
