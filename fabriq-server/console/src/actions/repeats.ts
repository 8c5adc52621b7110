/**
 * Drops the later clicks of a double click on a button, and the repeats of a held Enter. The first press may have
 * put another button in the same place.
 */
export function ignoreRepeatedPresses() {
  const isOn = ({ target }: Event, selector: string) => target instanceof Element && target.closest(selector) !== null;
  function drop(event: Event) {
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("click", (event) => event.detail > 1 && isOn(event, "button:not(.repeatable)") && drop(event), true);
  addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && !isOn(event, "textarea")) drop(event);
  }, true);
}
