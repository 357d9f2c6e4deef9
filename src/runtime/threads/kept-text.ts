import { Refusal } from "../../schema/errors.ts";
import type { RunRecord, StoredBlob } from "../../store/store.ts";
import { fingerprint, hexDigest } from "../../util/digest.ts";
import { readCarry } from "../run/carry.ts";
import type { Services } from "../services.ts";

// A protocol may need a request's text again for a later one, as Responses do their system messages. That text has not
// passed the filters, so it is sealed, and no route shows it. As a blob it is stored once, and goes with its runs.

const encoder = new TextEncoder();

export async function sealKept({ store, sealer }: Services, text: string): Promise<StoredBlob> {
  // Keyed, so that the digest confirms no guess at the text.
  const digest = await hexDigest(encoder.encode(await fingerprint([await store.secret(), text])));
  return { digest, bytes: encoder.encode(await sealer.seal(digest, text)) };
}

export async function readKept({ store, sealer }: Services, { run, carry }: RunRecord): Promise<string | undefined> {
  const { kept: digest } = readCarry(carry);
  const bytes = digest && (await store.blob(run.id, digest));
  if (!bytes) return undefined;
  return sealer.unseal(digest, new TextDecoder().decode(bytes)).catch(() => {
    throw new Refusal("secret_mismatch", "this run was stored under another HOOKLINE_SECRET or key file");
  });
}
