import type { FileInfo } from "../schema/files.ts";
import type { Run, Thread, UsageRow } from "../schema/runs.ts";
import { badResponse, connectionError, HooklineError } from "./error.ts";
import type { Http } from "./http.ts";

export type ExportLine =
  | { type: "thread"; thread: Thread }
  | { type: "run"; run: Run }
  | { type: "file"; file: FileInfo & { data: string } }
  | { type: "usage"; usage: UsageRow };

/** A line at a time, as it is read. An export that is not whole throws. */
export async function* readExport(http: Http, path: string, signal?: AbortSignal): AsyncGenerator<ExportLine, void> {
  const response = await http.send(path, { signal });
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  const cut = (cause?: unknown): never => {
    signal?.throwIfAborted();
    throw connectionError("the export was cut short", { cause });
  };
  let unfinished = "";
  try {
    if (!response.headers.get("content-type")?.includes("ndjson")) throw badResponse(response, "JSON lines");
    for (let read = await reader?.read().catch(cut); read?.value; read = await reader?.read().catch(cut)) {
      const lines = decoder.decode(read.value, { stream: true }).split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) yield parseLine(line, response);
    }
    if (unfinished) cut();
  } finally {
    void reader?.cancel().catch(() => {});
  }
}

function parseLine(text: string, response: Response): ExportLine {
  let line: ExportLine | { type: "error"; error: { code: string; message: string } };
  try {
    line = JSON.parse(text);
  } catch {
    throw badResponse(response, "JSON lines");
  }
  if (line.type === "error") throw new HooklineError(line.error);
  return line;
}
