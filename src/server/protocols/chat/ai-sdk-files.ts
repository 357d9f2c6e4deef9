import type { Context } from "hono";
import type { Runtime } from "../../../runtime/runtime.ts";
import { Refusal } from "../../../schema/errors.ts";
import { toBase64 } from "../../../util/encoding.ts";
import type { Env } from "../../env.ts";
import { inlineFile } from "../inline-files.ts";
import type { FileReader } from "./ai-sdk-request.ts";

// A loaded history refers to its files rather than holding them, since the page sends all of it with every message.

/** It keeps any prefix that the app is mounted under. */
export function fileUrl(c: Context<Env>, id: string): string {
  return `${c.req.path.slice(0, c.req.path.indexOf("/v1/ai-sdk/"))}/v1/files/${id}`;
}

/** Reads a request's file parts. One that has a `fileUrl` is read from the store, as the caller. Nothing is fetched. */
export function fileReader(c: Context<Env>, runtime: Runtime): FileReader {
  const { fileBodyBytes } = runtime.limits;
  let loaded = 0;
  return async ({ url = "", filename, mediaType }, path) => {
    const id = url.startsWith("data:") ? undefined : /\/v1\/files\/(file_\w+)$/.exec(url.slice(-200))?.[1];
    if (id === undefined) return inlineFile(url, path, { name: filename, mediaType });
    if (loaded <= fileBodyBytes) {
      const { data, name, mediaType } = await runtime.file(c.var.auth, id);
      loaded += data.length;
      if (loaded <= fileBodyBytes) return { mediaType, ...(name !== null && { name }), data: toBase64(data) };
    }
    throw new Refusal("too_large", `the request's files are larger than ${fileBodyBytes} bytes`);
  };
}
