export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

export interface Target {
  url: URL;
  headers: Record<string, string>;
}

/** The little of a response that a model needs. */
export interface Reply {
  status: number;
  header(name: string): string | null | undefined;
  /** The next read of the body, or undefined at its end. While nobody asks for one, the provider is held back. */
  read(): Promise<Uint8Array | undefined>;
  /** Must be called. It drops the connection, unless the body was read to its end. */
  close(): void;
}

/** Redirects are not followed: they would carry the key to wherever they point. */
export type Post = (body: string, signal: AbortSignal) => Promise<Reply>;
