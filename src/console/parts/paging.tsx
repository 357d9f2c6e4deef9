// Moving through a long list without losing one's place in it.

import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { count } from "../format.ts";
import { type Person, usePerson } from "../person.ts";

const kept = new Map<string, { person: Person; address: string; state: object }>();

/**
 * An object that lasts until this view next has another address. A list keeps its rows there, so that Back has them at
 * once and can restore the scroll position.
 */
export function useKept<T extends object>(view: string, address: string, initial: T): T {
  const person = usePerson();
  const last = kept.get(view);
  if (last?.person === person && last.address === address) return last.state as T;
  kept.set(view, { person, address, state: initial });
  return initial;
}

interface StepProps {
  label?: string;
  isAtEnd: boolean;
  onClick(): void;
  children: ComponentChildren;
}

/** At the end of a list it is not `disabled`, which would drop the focus. */
export function StepButton({ label, isAtEnd, onClick, children }: StepProps): JSX.Element {
  return (
    <button type="button" aria-label={label} aria-disabled={isAtEnd} onClick={isAtEnd ? undefined : onClick}>
      {children}
    </button>
  );
}

const MORE = 50;

/** The footer of a card that shows the first of its rows. The focus moves to the first new row that has `tabIndex` -1. */
export function ShowMore(props: { shown: number; total: number; onShow(rows: number): void }): JSX.Element | null {
  const { shown, total, onShow } = props;
  const clicked = useRef<{ card: Element | null; firstNew: number }>(undefined);
  useLayoutEffect(() => {
    const { card, firstNew = 0 } = clicked.current ?? {};
    card?.querySelectorAll<HTMLElement>("[tabindex='-1']")[firstNew]?.focus();
  }, [shown]);

  function show({ currentTarget }: { currentTarget: Element }): void {
    clicked.current = { card: currentTarget.closest(".card"), firstNew: shown };
    onShow(shown + MORE);
  }

  if (shown >= total) return null;
  return (
    <footer>
      <button type="button" class="quiet" onClick={show}>
        Show more of {count(total)}
      </button>
    </footer>
  );
}
