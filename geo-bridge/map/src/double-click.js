/**
 * A click can put another button, or the map, under the pointer. The rest of a double click must not act on that.
 * Only a button with `data-repeats` takes a run of clicks.
 */
export function guardDoubleClicks() {
  /** @type {Element | null} */
  let beganOn = null;
  addEventListener("click", (event) => {
    const button = event.target instanceof Element ? event.target.closest("button") : null;
    const repeats = button?.matches("[data-repeats]") && beganOn?.matches("[data-repeats]");
    if (event.detail <= 1) {
      beganOn = button;
    } else if ((beganOn || button) && !repeats) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, { capture: true });
}
