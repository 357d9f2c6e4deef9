export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

export interface Target {
  url: URL;
  headers: Record<string, string>;
}

/** The little of a response that a model needs. */
export interface HttpResponse {
  status: number;
  header(name: string): string | null | undefined;
  /** In lower case. */
  headerNames(): Iterable<string>;
  /** The next read of the body, or undefined at its end. While nobody asks for one, the provider is held back. */
  read(): Promise<Uint8Array | undefined>;
  /** All of the body has come, though it may not have been read. Not every transport can tell. */
  readonly isComplete?: boolean;
  /** Must be called. It drops the connection, unless the body is complete or was read to its end. */
  close(): void;
}

/**
 * Redirects are not followed: they would carry the key to wherever they point. `headers` are for this request alone, over
 * the target's. Their names must be in lower case, and their values on one line.
 */
export type Post = (body: string, signal: AbortSignal, headers?: Target["headers"]) => Promise<HttpResponse>;

/** By `content-encoding`. As in `fetch`, a body with any other is read as it is. */
const COMPRESSIONS = new Map<string | undefined, string>([
  ["gzip", "gzip"],
  ["x-gzip", "gzip"],
  ["deflate", "deflate"],
  ["br", "brotli"],
  ["zstd", "zstd"],
]);

/** Requests ask for no compression, but not every gateway listens. */
export function decompressed(response: HttpResponse): HttpResponse {
  const format = COMPRESSIONS.get(response.header("content-encoding")?.toLowerCase());
  if (!format) return response;
  const body = new ReadableStream<BufferSource>({
    async pull(controller) {
      const bytes = await response.read();
      if (bytes) controller.enqueue(bytes as BufferSource);
      else controller.close();
    },
  });
  const reader = body.pipeThrough(new DecompressionStream(format as CompressionFormat)).getReader();
  const { status, header, close } = response;
  return {
    status,
    header,
    headerNames: () => response.headerNames(),
    close,
    read: async () => (await reader.read()).value,
  };
}
