// Cards keep their places, but text that arrives around them can still move one under a pointer that is at rest.

let position = "";
/** The card that the pointer was last moved onto, until it is clicked. */
let aimedAt: Element | null = null;

const cardOf = ({ target }: Event) => (target instanceof Element ? target.closest(".approval") : null);

export function watchAim(): void {
  document.addEventListener("mousemove", (event) => {
    // A browser may report a move when only the page has moved.
    const now = `${event.clientX} ${event.clientY}`;
    if (now !== position) aimedAt = cardOf(event);
    position = now;
  });
  for (const type of ["click", "wheel"]) {
    document.addEventListener(type, () => {
      aimedAt = null;
    });
  }
}

/** Whether a click landed on another card than the one that it was aimed at. A key press has no `detail`. */
export function isStray(click: MouseEvent): boolean {
  return click.detail > 0 && aimedAt !== null && aimedAt !== cardOf(click);
}
