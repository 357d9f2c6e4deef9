import type { Secret } from "../../kit.ts";
import { countsAt, MIN_LENGTH_INSIDE_A_WORD, spellings } from "../spellings.ts";

/** A node of a radix tree. */
interface Node {
  /** The text on the edge that leads here. */
  edge: string;
  /** By the first code unit of their edges. */
  children: Map<number, Node>;
  /** If a secret ends here, the name of its rule. */
  rule: string | undefined;
  /** How a walk over the text that leads here, less its first character, stood at its last node. */
  link?: Walk;
}

/** A walk that has read `depth` characters to reach `node`, with the longest secret that it has passed. */
interface Walk {
  node: Node;
  depth: number;
  rule: string | undefined;
  length: number;
  /** How many secrets there were. It holds only until another is added. */
  size: number;
}

/** A shorter walk is quicker to repeat than to remember. */
const MIN_LINKED_DEPTH = 32;

/**
 * The entries of one run's `ctx.secrets` that one `redact` has the rule for. They arrive while text is streaming, so
 * they are kept in a radix tree, which grows in place, and not in a DFA, which would have to be built again.
 */
export class SharedSecrets {
  /** How many secrets it has. */
  size = 0;
  readonly #rules: ReadonlyMap<string, string>;
  readonly #root: Node = { edge: "", children: new Map(), rule: undefined };
  #seen = 0;

  /** `rules` has the name of each rule, by its id. */
  constructor(rules: ReadonlyMap<string, string>) {
    this.#rules = rules;
  }

  /** Takes in the entries that have been appended since the last call, each as JSON would spell it too. */
  update(list: readonly Secret[]): void {
    for (; this.#seen < list.length; this.#seen++) {
      const { value, rule } = list[this.#seen] as Secret;
      const name = this.#rules.get(rule);
      if (name === undefined || value === "") continue;
      for (const text of spellings(value)) this.#insert(text, name);
      this.size++;
    }
  }

  #insert(text: string, rule: string): void {
    let node = this.#root;
    for (let at = 0; at < text.length; at += node.edge.length) {
      const unit = text.charCodeAt(at);
      const child = node.children.get(unit) ?? { edge: text.slice(at), children: new Map(), rule: undefined };
      node.children.set(unit, child);
      let common = 1;
      while (common < child.edge.length && child.edge[common] === text[at + common]) common++;
      if (common < child.edge.length) {
        const rest = { ...child, edge: child.edge.slice(common) };
        child.edge = child.edge.slice(0, common);
        child.children = new Map([[rest.edge.charCodeAt(0), rest]]);
        child.rule = undefined;
      }
      node = child;
    }
    node.rule ??= rule;
  }

  /**
   * Reports the longest secret at each position of `text`, from `from` on. If more text may follow, it stops at the
   * first position that it cannot yet decide. It gives the position at which it stopped.
   * After a long walk the next resumes from a suffix link, or secrets that begin alike would be passed at each position.
   */
  search(
    text: string,
    from: number,
    isOpen: boolean,
    report: (rule: string, start: number, end: number) => void,
  ): number {
    const firsts = this.#root.children;
    let [last, lastDepth] = [this.#root, 0];
    for (let start = from; start < text.length; start++) {
      const previous = lastDepth >= MIN_LINKED_DEPTH ? last : undefined;
      const link = previous?.link?.size === this.size ? previous.link : undefined;
      const shared = lastDepth - 1;
      lastDepth = 0;
      let rule: string | undefined;
      let end = start;
      let at = start;
      for (
        let node: Node | undefined = firsts.get(text.charCodeAt(at));
        node;
        node = node.children.get(text.charCodeAt(at))
      ) {
        if (!text.startsWith(node.edge, at)) {
          if (isOpen && text.length - at < node.edge.length && node.edge.startsWith(text.slice(at))) return start;
          break;
        }
        at += node.edge.length;
        // Whether a short secret counts depends on what is beside it, so those are not skipped.
        if (link && at - start >= MIN_LENGTH_INSIDE_A_WORD && at - start < link.depth) {
          [node, at] = [link.node, start + link.depth];
          if (link.length >= MIN_LENGTH_INSIDE_A_WORD) [rule, end] = [link.rule, start + link.length];
        }
        const dependsOnNext = node.children.size > 0 || at - start < MIN_LENGTH_INSIDE_A_WORD;
        if (isOpen && at === text.length && dependsOnNext) return start;
        if (node.rule !== undefined && countsAt(text, start, at)) [rule, end] = [node.rule, at];
        last = node;
        lastDepth = at - start;
        if (previous && !link && lastDepth <= shared) {
          previous.link = { node, depth: lastDepth, rule, length: end - start, size: this.size };
        }
      }
      if (rule !== undefined) report(rule, start, end);
    }
    return text.length;
  }
}
