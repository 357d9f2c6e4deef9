// Markdown as Preact nodes. No string is ever parsed as markup: HTML is shown as it was written, and an image is a link.

import { Lexer, type MarkedToken, type Token, type Tokens } from "marked18";
import { type ComponentChild, h, type JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Icon, textPieces } from "./ui.tsx";

/** Text beyond this many characters is shown plain. */
const MAX_LENGTH = 200_000;

/** After each reading, the next waits 1 ms for every this many characters read, so a long block cannot take all the time. */
const WORK_PER_MS = 200;

/** Renders a text that may be growing, without lexing its finished blocks again. */
export function Markdown({ text }: { text: string }): JSX.Element {
  const [reading, setReading] = useState(() => read(text, NOTHING));
  const latest = useRef(text);
  latest.current = text;
  const isBehind = reading.text !== text;

  useLayoutEffect(() => {
    if (!isBehind) return;
    const timer = setTimeout(() => setReading(read(latest.current, reading)), reading.work / WORK_PER_MS);
    return () => clearTimeout(timer);
  }, [reading, isBehind]);

  return <div class="text reply markdown">{reading.blocks}</div>;
}

interface Reading {
  text: string;
  blocks: ComponentChild[];
  /** How many of the blocks, and of the characters, no later text can change. */
  finished: { blocks: number; length: number };
  /** What the reading cost, in characters. */
  work: number;
}

const NOTHING: Reading = { text: "", blocks: [], finished: { blocks: 0, length: 0 }, work: 0 };

/** Keeps the finished blocks of the last reading, and lexes only what follows them. */
function read(text: string, last: Reading): Reading {
  if (!text.startsWith(last.text)) return read(text, NOTHING);
  const finished = { ...last.finished };
  const blocks = last.blocks.slice(0, finished.blocks);
  const source = text.slice(0, MAX_LENGTH).replace(/\r\n?/g, "\n");
  const lexer = new BoundedLexer(source.slice(finished.length));
  const tokens = lexer.read();

  // A definition gives links to the blocks before it as well, so a text that has one is always read whole.
  const hasDefinitions = Object.keys(lexer.tokens.links).length > 0;
  if (hasDefinitions && finished.length > 0) return read(text, NOTHING);

  // The last block may yet turn out to continue the one before it, as "2" does a list once it becomes "2.".
  const open = tokens.filter(({ type }) => type !== "space").at(-2);
  let isFinished = open !== undefined && !hasDefinitions;
  for (const token of tokens) {
    blocks.push(render(token, 0));
    isFinished &&= token !== open && source.startsWith(token.raw, finished.length);
    if (isFinished) Object.assign(finished, { blocks: blocks.length, length: finished.length + token.raw.length });
  }
  blocks.push(textPieces(text.slice(MAX_LENGTH)));
  return { text, blocks, finished, work: lexer.work + blocks.length };
}

/**
 * Gives up on a text that costs more than a fixed multiple of its length: quotes or lists nested hundreds deep, which are
 * read again at each level, or a wide table of short rows, which are each filled out with cells.
 */
class BoundedLexer extends Lexer {
  work = 0;
  readonly #source: string;

  constructor(source: string) {
    super({ gfm: true });
    this.#source = source;
  }

  read(): Token[] {
    try {
      return this.lex(this.#source);
    } catch {
      return [{ type: "html", block: true, raw: this.#source }];
    }
  }

  override blockTokens(source: string, tokens?: Token[], isClipped?: boolean): Lexer["tokens"] {
    this.#spend(source);
    return super.blockTokens(source, tokens, isClipped) as Lexer["tokens"];
  }

  override inline(source: string, tokens?: Token[]): Token[] {
    this.#spend(source);
    return super.inline(source, tokens);
  }

  override inlineTokens(source: string, tokens?: Token[]): Token[] {
    this.#spend(source);
    return super.inlineTokens(source, tokens);
  }

  #spend({ length }: string): void {
    this.work += length + 10;
    if (this.work > 20 * this.#source.length + 10_000) throw new RangeError("too costly");
  }
}

/** Whatever is nested deeper is shown as it was written. */
const MAX_DEPTH = 24;

function render(given: Token, depth: number): ComponentChild {
  const token = given as MarkedToken;
  if (depth > MAX_DEPTH) return token.raw;
  const all = (tokens: readonly Token[]) => tokens.map((child) => render(child, depth + 1));
  switch (token.type) {
    case "space":
      return null;
    case "def":
      // Plain prose can read as a definition, as "[REDACTED]: expired" does.
      return <p>{token.raw}</p>;
    case "paragraph":
      return <p>{all(token.tokens)}</p>;
    case "heading":
      // The page has the first two levels.
      return h(`h${Math.min(token.depth + 2, 6)}`, null, all(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, all(token.tokens));
    case "hr":
    case "br":
      return h(token.type, null);
    case "list":
      return token.ordered ? <ol start={Number(token.start)}>{all(token.items)}</ol> : <ul>{all(token.items)}</ul>;
    case "list_item":
      return <li>{all(token.tokens)}</li>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return hasExtraCells(token) ? <div>{textPieces(token.raw)}</div> : renderTable(token, all);
    case "code":
      return <CodeBlock language={token.lang} code={token.text} />;
    case "codespan":
      return <code>{token.text}</code>;
    case "link": {
      // An image in a link is only its label, since links do not nest.
      const label = token.tokens.flatMap((child) => (child.type === "image" ? (child.tokens ?? []) : child));
      return renderLink(token, token.autolink ? token.text : all(label));
    }
    case "image":
      return renderLink(token, `Image: ${decodeEntities(token.text) || token.href}`);
    case "text":
      return token.tokens ? all(token.tokens) : token.escaped ? token.raw : decodeEntities(token.text);
    case "escape":
      return token.text;
    case "html":
      return token.block ? <div>{textPieces(token.raw.trimEnd())}</div> : token.raw;
  }
}

/** The lexer drops the cells that a row has beyond the header's, as it has when a `|` in it is not escaped. */
function hasExtraCells({ raw, header }: Tokens.Table): boolean {
  const cellsOf = (row: string) =>
    row
      .trim()
      .replace(/\\.|^\||\|$/g, "")
      .split("|");
  return raw.split("\n").some((row) => cellsOf(row).slice(header.length).join("").trim() !== "");
}

function renderTable({ header, rows }: Tokens.Table, all: (tokens: Token[]) => ComponentChild[]): JSX.Element {
  const row = (cells: Tokens.TableCell[]) =>
    h(
      "tr",
      null,
      cells.map(({ header, align, tokens }) => h(header ? "th" : "td", { class: align }, all(tokens))),
    );
  return (
    <div class="table">
      <table>
        <thead>{row(header)}</thead>
        <tbody>{rows.map(row)}</tbody>
      </table>
    </div>
  );
}

/** A link that is relative, or of any scheme but these three, is shown as it was written. */
function renderLink(token: Tokens.Link | Tokens.Image, label: ComponentChild): ComponentChild {
  const address = "autolink" in token && token.autolink ? token.href : decodeEntities(token.href);
  if (!/^(https?:\/\/|mailto:)/i.test(address) || !URL.canParse(address)) return token.raw;
  const { href } = new URL(address);
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {label}
    </a>
  );
}

/** The lexer decodes numbered entities. HTML has over 2,000 named ones, and any but these stays as it was written. */
const ENTITIES = new Map(
  Object.entries({
    ...{ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", ndash: "–", mdash: "—", hellip: "…" },
    ...{ lsquo: "‘", rsquo: "’", ldquo: "“", rdquo: "”", larr: "←", rarr: "→", times: "×", deg: "°", plusmn: "±" },
    ...{ le: "≤", ge: "≥", ne: "≠", copy: "©", reg: "®", trade: "™", euro: "€", pound: "£", middot: "·" },
  }),
);

function decodeEntities(text: string): string {
  return text.replace(/&(\w{2,6});/g, (entity, name) => ENTITIES.get(name) ?? entity);
}

function CodeBlock({ language, code }: { language: string | undefined; code: string }): JSX.Element {
  const [last, setLast] = useState<{ code: string; label: string }>();
  const pre = useRef<HTMLPreElement>(null);
  const label = last?.code === code ? last.label : "Copy";

  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(code);
      setLast({ code, label: "Copied" });
    } catch {
      // A page served over plain HTTP has no clipboard.
      if (pre.current) getSelection()?.selectAllChildren(pre.current);
      setLast({ code, label: "Selected" });
    }
  }

  return (
    <figure class="code">
      <figcaption>
        <span class="label">{language}</span>
        <button type="button" class="quiet" onClick={copy} onBlur={() => setLast(undefined)}>
          <Icon name={label === "Copy" ? "copy" : "check"} />
          {label}
        </button>
      </figcaption>
      <pre ref={pre}>
        <code>{code}</code>
      </pre>
    </figure>
  );
}
