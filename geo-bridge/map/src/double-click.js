/** A click can put another button, or the map, under the pointer. The rest of a double click must not act on that. */
export function guardDoubleClicks() {
  let beganOnButton = false;
  addEventListener("click", (event) => {
    const onButton = event.target instanceof Element && Boolean(event.target.closest("button"));
    if (event.detail <= 1) {
      beganOnButton = onButton;
    } else if (beganOnButton || onButton) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, { capture: true });
}
