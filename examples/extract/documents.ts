import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";

export interface Document {
  name: string;
  read(): Promise<Buffer>;
}

export async function documentsIn(folder: string): Promise<Document[]> {
  const entries = await readdir(folder, { withFileTypes: true });
  const names = entries.flatMap((entry) => (entry.isFile() && !entry.name.startsWith(".") ? [entry.name] : []));
  return names.sort().map((name) => ({ name, read: () => readFile(join(folder, name)) }));
}

/** Made-up invoices, with the labels that the demo model needs. */
export function sampleDocuments(count: number): Document[] {
  return Array.from({ length: count }, (_, i) => {
    const vendor = (i % 7) + 1;
    const text = `INVOICE

Number: INV-${1001 + i}
Vendor: Supplier ${vendor}
Contact: billing@supplier${vendor}.example.com
Total: ${(20 + i * 1.25).toFixed(2)}

Payable within 30 days.
`;
    return { name: `invoice-${1001 + i}.txt`, read: async () => Buffer.from(text) };
  });
}
