import type { JSX } from "preact";
import { useMemo } from "preact/hooks";

/** About 2,000 characters, up to a line's end if there is one near, and failing that a word's. */
const PIECE = /[\s\S]{1,2000}[^\n]{0,4000}\S{0,200}\s?/gu;

/** In pieces, so that the browser lays out again only the last of a long text that is still growing. */
export function Text({ kind, text }: { kind: "user" | "reply"; text: string }): JSX.Element {
  const pieces = useMemo(() => [...text.matchAll(PIECE)], [text]);
  return (
    <div class={`text ${kind}`}>
      {pieces.map((piece) => (
        <div key={piece.index}>{piece[0]}</div>
      ))}
    </div>
  );
}
