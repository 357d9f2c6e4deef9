import type { RunRequest } from "../../schema/requests.ts";
import type { Mode } from "../../schema/terms.ts";
import { BASE_URL } from "../session.ts";

const quote = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

/** The key is left as a variable, since commands get pasted where others can read them. */
export function curl(request: RunRequest, mode: Mode, hasKey: boolean): string {
  return [
    mode === "stream" ? `curl -N ${quote(`${BASE_URL}v1/runs/stream`)}` : `curl ${quote(`${BASE_URL}v1/runs`)}`,
    ...(hasKey ? ['-H "Authorization: Bearer $HOOKLINE_KEY"'] : []),
    `-d ${quote(JSON.stringify(request))}`,
  ].join(" \\\n  ");
}
