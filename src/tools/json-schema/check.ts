import { isRecord, type Json, type JsonObject, nestsDeeper } from "../../schema/json.ts";
import { formatPath, type Mistake } from "../../util/mistakes.ts";
import { countFault, firstFault, hasType, type Meter } from "./assertions.ts";
import { budget, TooCostly } from "./budget.ts";
import type { Schema } from "./keywords.ts";
import { matcher } from "./pattern.ts";

type Key = string | number;

/** One schema being applied to one value. */
interface Visit {
  /** Whether faults are reported. A branch that is only being tried stops at its first. */
  reports: boolean;
  /** The keys that some subschema has covered, kept only where an `unevaluated…` keyword will ask. */
  covered: Set<Key> | undefined;
  valid: boolean;
}

const MOST_MISTAKES = 20;
const MAX_VALUE_DEPTH = 128;
const MAX_NESTED_VISITS = 640;
const VISIT_STEPS = 16;

/** A value that cannot be checked within the budget is not valid. */
export function check(root: Schema, value: Json): Mistake[] {
  if (nestsDeeper(value, MAX_VALUE_DEPTH)) {
    return [{ path: "", message: `must not nest more than ${MAX_VALUE_DEPTH} levels deep` }];
  }
  const checker = new Checker(JSON.stringify(value).length);
  try {
    checker.fits(root, value, true);
    return checker.mistakes;
  } catch (error) {
    if (!(error instanceof TooCostly)) throw error;
    return [{ path: "", message: "takes too much work to check against this schema" }];
  }
}

class Checker implements Meter {
  readonly mistakes: Mistake[] = [];
  readonly spend: Meter["spend"];
  readonly #matchers = new Map<string, (text: string) => boolean>();
  readonly #path: Key[] = [];
  #depth = 0;

  constructor(length: number) {
    this.spend = budget(length);
  }

  readonly matches = (pattern: string, text: string): boolean => {
    const test = this.#matchers.get(pattern) ?? matcher(pattern, this.spend);
    this.#matchers.set(pattern, test);
    return test(text);
  };

  /** If the value fits, the keys that the schema covered are added to `outer`. */
  fits(schema: Schema, value: Json, reports: boolean, outer?: Set<Key>): boolean {
    this.spend(VISIT_STEPS);
    if (++this.#depth > MAX_NESTED_VISITS) throw new TooCostly();
    const asks = outer ?? schema.unevaluatedProperties ?? schema.unevaluatedItems;
    const visit: Visit = { reports, covered: asks && new Set(), valid: true };

    this.#fault(visit, firstFault(schema, value, this));
    if (visit.valid) this.#combinations(schema, value, visit);
    if (this.#goesOn(visit)) {
      if (Array.isArray(value)) this.#items(schema, value, visit);
      else if (isRecord(value)) this.#properties(schema, value, visit);
    }
    if (outer && visit.covered && (visit.valid || reports)) {
      this.spend(4 * visit.covered.size);
      for (const key of visit.covered) outer.add(key);
    }
    this.#depth--;
    return visit.valid;
  }

  #goesOn({ valid, reports }: Visit): boolean {
    return valid || (reports && this.mistakes.length < MOST_MISTAKES);
  }

  #fault(visit: Visit, message: string | undefined): void {
    if (message === undefined) return;
    visit.valid = false;
    if (this.#goesOn(visit)) this.mistakes.push({ path: formatPath(this.#path), message });
  }

  #also(schema: Schema | undefined, value: Json, visit: Visit): void {
    if (schema && this.#goesOn(visit) && !this.fits(schema, value, visit.reports, visit.covered)) visit.valid = false;
  }

  #child(schema: Schema | undefined, key: Key, value: Json, visit: Visit): void {
    if (!schema || !this.#goesOn(visit)) return;
    this.#path.push(key);
    if (!this.fits(schema, value, visit.reports)) visit.valid = false;
    this.#path.pop();
    visit.covered?.add(key);
  }

  #combinations(schema: Schema, value: Json, visit: Visit): void {
    const { allOf, anyOf, oneOf, not } = schema;
    const passes = (branch: Schema): boolean => this.fits(branch, value, false, visit.covered);
    for (const part of allOf ?? []) {
      if (!this.#goesOn(visit)) return;
      this.#also(part, value, visit);
    }
    // What a later branch covers counts too, so all are tried if that will be asked.
    if (anyOf && !(visit.covered ? anyOf.filter(passes).length > 0 : anyOf.some(passes))) {
      this.#noBranch("anyOf", anyOf, value, visit);
    }
    if (oneOf) {
      const { length } = oneOf.filter(passes);
      if (length === 0) this.#noBranch("oneOf", oneOf, value, visit);
      if (length > 1) this.#fault(visit, "must match only one of the schemas in oneOf");
    }
    if (not && this.fits(not, value, false)) this.#fault(visit, "must not match the schema in not");
    if (schema.if) this.#also(passes(schema.if) ? schema.then : schema.else, value, visit);
  }

  /** If only one branch is of the value's type, that one was meant, and its faults say the most. */
  #noBranch(keyword: string, branches: Schema[], value: Json, visit: Visit): void {
    const meant = visit.reports ? branches.filter(({ type }) => type?.some((one) => hasType(value, one)) ?? true) : [];
    if (meant.length === 1) this.#also(meant[0], value, visit);
    else this.#fault(visit, `must match one of the schemas in ${keyword}`);
  }

  #items(schema: Schema, items: Json[], visit: Visit): void {
    const { contains, minContains = 1, maxContains } = schema;
    this.spend(items.length);
    let contained = 0;
    for (const [i, item] of items.entries()) {
      this.#child(schema.prefixItems?.[i] ?? schema.items, i, item, visit);
      if (contains && this.fits(contains, item, false)) {
        contained++;
        visit.covered?.add(i);
      }
      if (!visit.covered?.has(i)) this.#child(schema.unevaluatedItems, i, item, visit);
    }
    if (contains) this.#fault(visit, countFault(contained, "items that match contains", minContains, maxContains));
  }

  #properties(schema: Schema, object: JsonObject, visit: Visit): void {
    const { propertyNames, patternProperties = [] } = schema;
    const entries = Object.entries(object);
    this.spend(8 * entries.length);
    for (const [key] of entries) this.#also(schema.dependentSchemas?.get(key), object, visit);
    for (const [key, value] of entries) {
      if (!this.#goesOn(visit)) return;
      if (propertyNames && !this.fits(propertyNames, key, false)) {
        this.#fault(visit, "must have only keys that match propertyNames");
      }
      const declared = schema.properties?.get(key);
      const parts = declared ? [declared] : [];
      for (const [pattern, part] of patternProperties) if (this.matches(pattern, key)) parts.push(part);
      for (const part of parts) this.#child(part, key, value, visit);
      if (parts.length === 0) this.#child(schema.additionalProperties, key, value, visit);
      if (!visit.covered?.has(key)) this.#child(schema.unevaluatedProperties, key, value, visit);
    }
  }
}
