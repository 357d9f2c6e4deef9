import * as z from "zod";
import { type Hook, parseOptions } from "../../kit.ts";
import { programHook } from "./program-hook.ts";
import { MAX_REPLY_BYTES, type ProgramOptions, type ProgramReply, programSchema, type Transport } from "./protocol.ts";

export interface HttpHookOptions extends ProgramOptions {
  url: string;
  headers?: Record<string, string>;
}

/** The schemas of `url` and `headers`, which a settings file has too. */
export function httpShape(): { url: z.ZodURL; headers: z.ZodType<Record<string, string>> } {
  const name = z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, "Must be a header name");
  const value = z.string().regex(/^[\t -~\x80-\xff]*$/, "Must be one line of Latin-1 text");
  return {
    url: z.url({ protocol: /^https?$/, error: "Must be an http or https URL" }),
    headers: z.record(name, value).default({}),
  };
}

const Options = z.lazy(() => programSchema().safeExtend(httpShape()));

/** Posts an event to a service, in Claude Code's hook protocol. Any failure blocks. */
export function httpHook(options: HttpHookOptions): Hook {
  const { url, headers, ...program } = parseOptions(Options, options, "httpHook()");
  return programHook({ ...program, failClosed: true, cwd: "", send: httpTransport(url, headers) });
}

export function httpTransport(url: string, extraHeaders: Record<string, string>): Transport {
  return async (payload, signal) => {
    try {
      const headers = new Headers(extraHeaders);
      headers.set("content-type", "application/json");
      const body = JSON.stringify(payload);
      // Following a redirect would hand the event, and perhaps a key, to a host that nobody configured.
      return await readResponse(await fetch(url, { method: "POST", headers, body, signal, redirect: "manual" }));
    } catch {
      return failed("could not be reached");
    }
  };
}

async function readResponse(response: Response): Promise<ProgramReply> {
  if (!response.ok) {
    await response.body?.cancel();
    return failed(`answered with HTTP ${response.status}`);
  }
  const decoder = new TextDecoder();
  let body = "";
  let bytes = 0;
  for await (const chunk of response.body ?? []) {
    bytes += chunk.length;
    if (bytes > MAX_REPLY_BYTES) return failed(`answered with more than ${MAX_REPLY_BYTES} bytes`);
    body += decoder.decode(chunk, { stream: true });
  }
  // Unlike a command, a service may not answer in plain text: that is what a proxy's sign-in page looks like.
  return /^\s*(?:\{|$)/.test(body) ? { body } : failed("answered with something other than a JSON object");
}

function failed(failure: string): ProgramReply {
  return { body: "", failure };
}
