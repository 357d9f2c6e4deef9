// A running run's record is written whole at every step. So a long run stores its earlier spans once, in pages, and its
// record has only the rest. The record with which it pauses or ends has them all.

import type { Span, Trace } from "../../schema/trace.ts";
import { type RunRecord, type Store, type StoredBlob, StoreError } from "../../store/store.ts";

const PAGE_SPANS = 64;

const nameOf = (runId: string, page: number) => `${runId}-spans-${page}`;

export class SpanPages {
  #count = 0;

  /** The record without the spans that are in pages, and the new pages, which must be committed with it. */
  split(record: RunRecord): { record: RunRecord; blobs?: StoredBlob[] } {
    const { run, trace } = record;
    if (trace.spans.length < PAGE_SPANS) return { record };
    const blobs: StoredBlob[] = [];
    let spans = trace.spans.slice(this.#count * PAGE_SPANS);
    // A span that has ended never changes.
    for (; spans.length >= PAGE_SPANS; spans = spans.slice(PAGE_SPANS)) {
      const page = spans.slice(0, PAGE_SPANS);
      if (page.some(({ ms }) => ms === null)) break;
      blobs.push({ digest: nameOf(run.id, this.#count++), bytes: new TextEncoder().encode(JSON.stringify(page)) });
    }
    return {
      record: { ...record, trace: { ...trace, spans }, spanPages: this.#count },
      blobs: blobs.length > 0 ? blobs : undefined,
    };
  }
}

/** A stored run's trace, with all of its spans. */
export async function storedTrace(store: Store, { run, trace, spanPages = 0 }: RunRecord): Promise<Trace> {
  const earlier: Span[] = [];
  for (let page = 0; page < spanPages; page++) {
    const bytes = await store.blob(run.id, nameOf(run.id, page));
    if (!bytes) throw new StoreError("a part of the trace is no longer stored");
    earlier.push(...JSON.parse(new TextDecoder().decode(bytes)));
  }
  return { ...trace, spans: [...earlier, ...trace.spans] };
}
