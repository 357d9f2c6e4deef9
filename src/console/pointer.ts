// The page can put a button under a pointer that is at rest: text streams in around it, or a click makes it appear. So
// the pointer is tracked, and a click that cannot be undone counts only on what the pointer was aimed at.

/** Where the pointer was last moved to or clicked, and the elements that were there at the time. */
let aim: { x: number; y: number; elements: EventTarget[] } | undefined;

/** A hand at rest wanders this many pixels, and so does a finger between two taps on one spot. */
const WANDER = { mouse: 8, touch: 32 };

function takeAim(event: MouseEvent): void {
  aim = { x: event.clientX, y: event.clientY, elements: event.composedPath() };
}

function onMove(event: PointerEvent): void {
  const distance = aim ? Math.hypot(event.clientX - aim.x, event.clientY - aim.y) : Infinity;
  if (distance > (event.pointerType === "touch" ? WANDER.touch : WANDER.mouse)) takeAim(event);
}

/** Whoever scrolls chooses what comes under the pointer. */
function onScroll(): void {
  aim = undefined;
}

export function trackPointer(): void {
  document.addEventListener("pointermove", onMove);
  document.addEventListener("pointerdown", onMove);
  document.addEventListener("click", (click) => click.detail > 0 && takeAim(click));
  document.addEventListener("wheel", onScroll);
  document.addEventListener("touchmove", onScroll);
}

/**
 * Whether the element around the click that matches `selector` came to the pointer, rather than the pointer to it. A key
 * press, whose `detail` is 0, never counts.
 */
export function isMisclick({ detail, target }: MouseEvent, selector: string): boolean {
  const area = (target as Element).closest(selector);
  if (detail === 0 || !aim || !area) return false;
  return !aim.elements.includes(area) && area.contains(document.elementFromPoint(aim.x, aim.y));
}
