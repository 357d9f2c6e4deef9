import { Buffer } from "node:buffer";
import { isAdmissibleReceipt } from "../../hooks/receipt.ts";
import type { ExecutionReceipt } from "../../hooks/types.ts";
import type { Captured } from "./capture.ts";

/** What was handed to the OS, and what came of it. */
export interface SpawnRecord {
  command: string;
  cwd: string;
  state: ExecutionReceipt["state"];
  exitCode: number | null;
  stdout: Captured;
  stderr: Captured;
  combined: boolean;
}

const MAX_IDENTITY_BYTES = 8 * 1024;
const GAP = "\n[…]\n";

/** Exact or absent: previews shrink to fit, but a command or a directory is never shortened. */
export function buildReceipt(record: SpawnRecord): ExecutionReceipt | undefined {
  const { command, cwd, stdout, stderr } = record;
  if (!isRecordable(command) || !isRecordable(cwd)) return undefined;

  for (let room = Math.max(stdout.text.length, stderr.text.length); ; room >>= 1) {
    const receipt: ExecutionReceipt = {
      schema_version: 1,
      command,
      cwd,
      state: record.state,
      scope: "local",
      exit_code: record.exitCode,
      stdout: preview(stdout.text, room),
      stderr: preview(stderr.text, room),
      stdout_truncated: stdout.truncated || stdout.text.length > room,
      stderr_truncated: stderr.truncated || stderr.text.length > room,
      output_kind: record.combined ? "combined" : "separate",
    };
    if (isAdmissibleReceipt(receipt)) return receipt;
    if (room === 0) return undefined;
  }
}

/** The OS is given U+FFFD in place of a lone surrogate, so such a string is not what ran. */
function isRecordable(text: string): boolean {
  return text.isWellFormed() && Buffer.byteLength(text) <= MAX_IDENTITY_BYTES;
}

function preview(text: string, room: number): string {
  if (text.length <= room) return text;
  const half = room >> 1;
  if (half === 0) return "";
  return text.slice(0, half).replace(/[\uD800-\uDBFF]$/, "") + GAP + text.slice(-half).replace(/^[\uDC00-\uDFFF]/, "");
}
