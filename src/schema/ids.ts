const ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/** Bytes from here up would favour the start of the alphabet. */
const UNBIASED = 256 - (256 % ALPHABET.length);

/** Random characters that no id has had. They are drawn many at a time, which costs far less. */
let pool = "";

function random(length: number): string {
  while (pool.length < length) {
    const bytes = crypto.getRandomValues(new Uint8Array(512)).filter((byte) => byte < UNBIASED);
    pool = new TextDecoder().decode(bytes.map((byte) => ALPHABET.charCodeAt(byte % ALPHABET.length)));
  }
  const text = pool.slice(0, length);
  pool = pool.slice(length);
  return text;
}

/** Starts with the time, so that a store's indexes grow at one end. */
const sortable = (): string => Date.now().toString(36).padStart(9, "0") + random(13);

export const newRunId = (): string => `run_${sortable()}`;

export const newThreadId = (): string => `thread_${sortable()}`;

/** Nine letters and digits: the one form that every provider accepts. The last two are a checksum of the rest. */
export const newCallId = (): string => withChecksum(random(7));

function withChecksum(text: string): string {
  const { length } = ALPHABET;
  let sum = 1;
  for (const character of text) sum = (sum * 131 + character.charCodeAt(0)) % length ** 2;
  return text + ALPHABET.charAt(Math.floor(sum / length)) + ALPHABET.charAt(sum % length);
}

/** Contains its run's id, since some protocols send back only the approval's. */
export const newApprovalId = (runId: string): string => `approval_${runId.slice("run_".length)}_${random(12)}`;

export function runOfApproval(approvalId: string): string {
  return `run_${approvalId.split("_", 2)[1] ?? ""}`;
}

/** The ids of a run's audit entries all begin with `auditId(runId, "")`. */
export const auditId = (runId: string, part: string): string => `audit_${runId.slice("run_".length)}_${part}`;

/** For an audit entry of a request that has no run. */
export const newAuditId = (): string => `audit_${sortable()}`;

/** The same for the same part of a run, so that folding its frames again finds the items that are already stored. */
export const itemId = (runId: string, part: string): string => `item_${runId.slice("run_".length)}_${part}`;

/** For an item of the input with this id, which has joined a run. */
export const joinedItemId = (runId: string, inputId: string, index: number): string =>
  itemId(runId, `j${inputId.slice(0, 12)}_${index}`);

export const isJoinedItem = ({ id = "" }: { id?: string }): boolean => /^item_[^_]+_j[0-9a-f]{12}_\d+$/.test(id);

export const isMadeBy = (runId: string, id: string): boolean => id.startsWith(itemId(runId, ""));

/** A call's id for protocols whose next request says nothing else of the run. It is within OpenAI's 40 characters. */
export const wireCallId = (runId: string, callId: string): string => `call_${runId.slice("run_".length)}_${callId}`;

/** The id by which a gateway's caller knows a call: under passthrough the provider's, if that gave it one. */
export function callersId(
  runId: string,
  { callId, native }: { callId: string; native?: Record<string, unknown> },
): string {
  const id = native?.call_id ?? native?.id;
  return typeof id === "string" && id !== "" ? id : wireCallId(runId, callId);
}

export function readWireCallId(id: string): { runId: string; callId: string } | undefined {
  const [, run, callId] = /^call_([0-9A-Za-z]{22})_([0-9A-Za-z]{9})$/.exec(id) ?? [];
  return run && callId ? { runId: `run_${run}`, callId } : undefined;
}

/** For the `n`th call of a history, if the caller made its id. It is the same each time, so prompt caches hold. */
export const pastCallId = (n: number): string => `h${n.toString(36).padStart(8, "0")}`;

export const isPastCallId = (id: string): boolean => /^h000[0-9a-z]{5}$/.test(id);

/** The id that a model knew a call by, if a server made the id that a caller sent. Undefined for any other text. */
export function ownCallId(sent: string): string | undefined {
  const id = readWireCallId(sent)?.callId ?? sent;
  return isPastCallId(id) || (/^[0-9A-Za-z]{9}$/.test(id) && id === withChecksum(id.slice(0, 7))) ? id : undefined;
}

/** Names the run that holds the file, and the blob that holds its bytes. */
export const fileId = (runId: string, digest: string): string => `file_${runId.slice("run_".length)}_${digest}`;

export function readFileId(id: string): { runId: string; digest: string } {
  const [, run = "", digest = ""] = id.split("_", 3);
  return { runId: `run_${run}`, digest };
}
