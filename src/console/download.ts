/** Has the browser save a file. It has no media type, so that it cannot open as a page of this origin. */
export function saveFile(name: string, parts: BlobPart[]): void {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Without this at its start, Excel does not read a CSV file as UTF-8. */
export const BYTE_ORDER_MARK = "\ufeff";

/** A spreadsheet takes a cell that begins so for a formula, quoted or not. Some first trim it, or fold wide signs. */
const FORMULA = /^(?:[\t\r\n]|[\s\p{C}]*[=+\-@＝＋－＠])/u;

/** One line of RFC 4180. An apostrophe goes before any text that could be run as a formula. */
export function csvLine(cells: readonly unknown[]): string {
  return `${cells.map(csvCell).join(",")}\r\n`;
}

function csvCell(value: unknown): string {
  if (value === undefined || value === null) return "";
  const text = typeof value === "string" ? value : JSON.stringify(value);
  if (typeof value === "number" || typeof value === "boolean") return text;
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}
