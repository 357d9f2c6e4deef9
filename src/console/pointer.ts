// The page can put a button under a pointer that is at rest: text streams in around it, or a click makes it appear. So
// the pointer is tracked, and a click that cannot be undone counts only on what its user moved to, scrolled to or typed in.

/** Where the pointer was last moved to or clicked, and the elements that were there, each with its `scrollTop` then. */
let aim: { x: number; y: number; elements: Map<Element, number> } | undefined;

/** A hand at rest wanders this many pixels, and so does a finger between two taps on one spot. */
const WANDER = { mouse: 8, touch: 32 };

/** A browser may scroll a few pixels by itself as the content changes. */
const SCROLL_JITTER = 16;

/** An event's path is fixed when it begins, so it has nothing that the event itself made appear. */
function pathOf(event: Event): Element[] {
  return event.composedPath().filter((target) => target instanceof Element);
}

function takeAim(x: number, y: number, elements: readonly Element[]): void {
  aim = { x, y, elements: new Map(elements.map((element) => [element, element.scrollTop])) };
}

function onMove(event: PointerEvent): void {
  const { clientX: x, clientY: y, pointerType } = event;
  const distance = aim ? Math.hypot(x - aim.x, y - aim.y) : Infinity;
  if (distance > (pointerType === "touch" ? WANDER.touch : WANDER.mouse)) takeAim(x, y, pathOf(event));
}

function onClick(click: MouseEvent): void {
  if (click.detail > 0) takeAim(click.clientX, click.clientY, pathOf(click));
}

/** A scroll counts as aiming, since the user has chosen what comes under the pointer. */
function followScroll(): void {
  const hasScrolled = ([element, top]: [Element, number]) =>
    element.isConnected && Math.abs(element.scrollTop - top) > SCROLL_JITTER;
  if (aim && [...aim.elements].some(hasScrolled)) takeAim(aim.x, aim.y, document.elementsFromPoint(aim.x, aim.y));
}

function onInput(event: Event): void {
  for (const element of pathOf(event)) aim?.elements.set(element, aim.elements.get(element) ?? element.scrollTop);
}

export function trackPointer(): void {
  document.addEventListener("pointermove", onMove);
  document.addEventListener("pointerdown", onMove);
  document.addEventListener("click", onClick);
  document.addEventListener("scroll", followScroll, { capture: true });
  document.addEventListener("input", onInput);
}

/**
 * Whether the element around the click that matches `selector` came to the pointer, rather than the pointer to it. A key
 * press, whose `detail` is 0, never counts.
 */
export function isMisclick({ detail, target }: MouseEvent, selector: string): boolean {
  // A scroll's event waits for the next frame, and a click may come first.
  followScroll();
  const area = (target as Element).closest(selector);
  if (detail === 0 || !aim || !area) return false;
  return !aim.elements.has(area) && area.contains(document.elementFromPoint(aim.x, aim.y));
}
