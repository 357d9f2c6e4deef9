// The ids of a response and of its items name their run, since a later request may send nothing else of it.

const RUN = "run_[0-9A-Za-z]{22}";
const RESPONSE_ID = new RegExp(`^resp_(${RUN})(?:_[0-9A-Za-z]{9})?$`);
const ITEM_ID = new RegExp(`^(msg|fc|rs)_(${RUN})_(\\w+)$`);

export const responseId = (exchangeId: string): string => `resp_${exchangeId}`;

export const runOfResponse = (id: string): string | undefined => RESPONSE_ID.exec(id)?.[1];

/** `part` is the id of a block or of a call. */
export const outputItemId = (prefix: "msg" | "fc" | "rs", runId: string, part: string): string =>
  `${prefix}_${runId}_${part}`;

export function readOutputItemId(id: string): { prefix: string; runId: string; part: string } | undefined {
  const [, prefix, runId, part] = ITEM_ID.exec(id) ?? [];
  return prefix && runId && part ? { prefix, runId, part } : undefined;
}

/** Stands for a block's id in that of the message which says that a hook blocked the run. */
export const REFUSAL_BLOCK = "refusal";
