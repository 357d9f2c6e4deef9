const CR = 0x0d;
const LF = 0x0a;
/** By byte, the value of a hexadecimal digit, or NaN. */
const HEX = Array.from({ length: 256 }, (_, byte) => Number.parseInt(String.fromCharCode(byte), 16));

/** For a response's head, and for the framing between two pieces of its body. */
const MAX_FRAMING_BYTES = 128 * 1024;

/** Reads one HTTP/1.1 response (RFC 9112), however its bytes are cut. It throws on anything that is not one. */
export class ResponseParser {
  /** 0 until the whole head has come. */
  status = 0;
  /** Whether another request may follow on the connection, once this response is `done`. */
  reusable = false;

  #expecting: "status" | "header" | "size" | "data" | "data end" | "trailer" | "nothing" = "status";
  #code = 0;
  /** The header lines, each between line feeds. Few are ever asked for, so none is taken apart before it is. */
  #headers = "";
  #lowerCaseHeaders = "";
  #chunked = false;
  /** Of the chunk or the body. Infinite for a body that ends with its connection. */
  #left = 0;
  #line = "";
  #framingBytes = 0;

  get done(): boolean {
    return this.#expecting === "nothing";
  }

  /** `name` is in lower case. The different values of a repeated header are joined. */
  header(name: string): string | undefined {
    const start = `\n${name}:`;
    let joined: string | undefined;
    for (let at = this.#lowerCaseHeaders.indexOf(start); at >= 0; at = this.#lowerCaseHeaders.indexOf(start, at + 1)) {
      const value = this.#headers.slice(at + start.length, this.#headers.indexOf("\n", at + 1)).trim();
      joined = joined === undefined || joined === value ? value : `${joined}, ${value}`;
    }
    return joined;
  }

  headerNames(): string[] {
    return this.#lowerCaseHeaders.match(/^[^:\n]+/gm) ?? [];
  }

  /** Gives the part of the body that is in `bytes`, gathered in place so that one read stays one read. */
  feed(bytes: Buffer): Uint8Array {
    let at = 0;
    let start = 0;
    let end = 0;
    while (at < bytes.length && !this.done) {
      if (this.#expecting !== "data") {
        at = this.#readPlainFraming(bytes, at) ?? this.#readLine(bytes, at);
        continue;
      }
      const length = Math.min(this.#left, bytes.length - at);
      if (end === 0) start = end = at;
      else bytes.copyWithin(end, at, at + length);
      at += length;
      end += length;
      this.#left -= length;
      this.#framingBytes = 0;
      if (this.#left === 0) this.#expecting = this.#chunked ? "data end" : "nothing";
    }
    if (at < bytes.length) this.reusable = false;
    return bytes.subarray(start, end);
  }

  /** The connection has closed in good order. */
  end(): void {
    if (this.#left === Number.POSITIVE_INFINITY) this.#expecting = "nothing";
  }

  /** A paced stream has two lines of framing for each delta. In their usual form, they are read with no string made. */
  #readPlainFraming(bytes: Buffer, from: number): number | undefined {
    if (this.#line !== "") return undefined;
    let at = from;
    let size = 0;
    for (; at < from + 8 && (HEX[bytes[at] ?? 0] as number) >= 0; at++)
      size = size * 16 + (HEX[bytes[at] ?? 0] as number);
    if (bytes[at] !== CR || bytes[at + 1] !== LF) return undefined;
    if (this.#expecting === "data end" && at === from) this.#expecting = "size";
    else if (this.#expecting === "size" && size > 0) {
      this.#left = size;
      this.#expecting = "data";
    } else return undefined;
    return at + 2;
  }

  #readLine(bytes: Buffer, from: number): number {
    const lf = bytes.indexOf(LF, from);
    const next = lf < 0 ? bytes.length : lf + 1;
    this.#framingBytes += next - from;
    if (this.#framingBytes > MAX_FRAMING_BYTES) throw malformed("too long a head");
    this.#line += bytes.toString("latin1", from, next);
    if (lf < 0) return next;
    const line = this.#line.trimEnd();
    const isFolded = this.#expecting === "header" && (this.#line[0] === " " || this.#line[0] === "\t");
    this.#line = "";
    // An indented line goes on with the header before it. They are joined once the head is whole.
    if (isFolded) this.#headers += ` ${line}\n`;
    else this.#take(line);
    return next;
  }

  #take(line: string): void {
    if (this.#expecting === "size") {
      if (!/^[\da-f]{1,12}(?:$|\s*;)/i.test(line)) throw malformed("a bad chunk size");
      this.#left = Number.parseInt(line, 16);
      this.#expecting = this.#left > 0 ? "data" : "trailer";
    } else if (this.#expecting === "data end") {
      if (line !== "") throw malformed("a chunk longer than its size");
      this.#expecting = "size";
    } else if (this.#expecting === "status") {
      const [, minor, code] = /^HTTP\/1\.([01]) ([1-5]\d\d)(?:$| )/.exec(line) ?? [];
      if (!code) throw malformed("no status line");
      this.#code = Number(code);
      this.reusable = minor === "1";
      this.#headers = "\n";
      this.#expecting = "header";
    } else if (this.#expecting === "trailer") {
      if (line === "") this.#expecting = "nothing";
    } else if (line === "") this.#beginBody();
    else if (line.indexOf(":") < 1) throw malformed("a bad header");
    else this.#headers += `${line}\n`;
  }

  #beginBody(): void {
    // An informational response comes before the real one.
    this.#expecting = "status";
    if (this.#code < 200) return;
    this.status = this.#code;
    if (this.#headers.includes("\n ")) this.#headers = this.#headers.replace(/\n[ \t]+/g, " ");
    this.#lowerCaseHeaders = this.#headers.toLowerCase();
    const coding = this.header("transfer-encoding");
    const length =
      this.status === 204 || this.status === 304 ? "0" : coding ? undefined : this.header("content-length");
    if (length !== undefined && !/^\d{1,15}$/.test(length)) throw malformed("a bad content-length");

    this.#chunked = length === undefined && /chunked$/i.test(coding ?? "");
    if (!this.#chunked) this.#left = Number(length ?? Number.POSITIVE_INFINITY);
    this.#expecting = this.#chunked ? "size" : this.#left > 0 ? "data" : "nothing";
    this.reusable &&= Number.isFinite(this.#left) && !/close/i.test(this.header("connection") ?? "");
  }
}

function malformed(what: string): Error {
  return new Error(`the response is not HTTP: it has ${what}`);
}
