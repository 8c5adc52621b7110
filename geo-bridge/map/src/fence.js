/** @import { Watch } from "./types.js" */
import { outline, toLatLngs } from "./areas.js";
import { el } from "./dom.js";
import { nearLon } from "./geo.js";
import { FENCE } from "./palette.js";

const STYLE = { color: FENCE, weight: 1.5, opacity: 0.9, fillOpacity: 0.11, smoothFactor: 0.3, interactive: false };

/** One watch: its shape and label on the map, and its row in the list. */
export class Fence {
  #shift = 0;
  #parts;
  #shape;
  #middle;
  #label;
  #map;

  /** @param {Watch} watch @param {L.Map} map @param {{show: () => void, remove: () => void}} actions */
  constructor(watch, map, actions) {
    this.watch = watch;
    this.definition = JSON.stringify(watch);
    this.row = row(watch, actions);
    this.#map = map;
    this.#parts = outline(watch);
    this.#shape = L.polygon(toLatLngs(this.#parts), STYLE).addTo(map);
    this.#middle = this.bounds.getCenter().lng;
    const icon = L.divIcon({ className: "fence-label", html: el("span", "", watch.name), iconSize: [0, 0] });
    this.#label = L.marker([0, 0], { icon, interactive: false, keyboard: false, zIndexOffset: -10_000 });
  }

  get bounds() {
    return this.#shape.getBounds();
  }

  /** Moves it to the copy of the world that is nearest to a longitude. @param {number} lon */
  moveNear(lon) {
    const shift = Math.round(nearLon(this.#middle, lon) - this.#middle);
    if (shift !== this.#shift) this.#shape.setLatLngs(toLatLngs(this.#parts, (this.#shift = shift)));
  }

  /** @param {boolean} shown */
  label(shown) {
    if (shown) this.#label.setLatLng([this.bounds.getNorth(), this.bounds.getCenter().lng]).addTo(this.#map);
    else this.#label.remove();
  }

  erase() {
    this.#shape.remove();
    this.#label.remove();
    this.row.remove();
  }
}

/** @param {Watch} watch @param {{show: () => void, remove: () => void}} actions */
function row(watch, actions) {
  const kind = watch.bbox ? "box" : watch.circle ? "circle" : "polygon";
  const text = el("span", "", el("b", "", watch.name), el("small", "", `→ ${watch.queue}`));
  const show = el("button", "quiet show", el("i", kind), text);
  show.onclick = actions.show;
  const remove = el("button", "quiet remove", "×");
  remove.title = `Remove ${watch.name}`;
  /** @param {boolean} armed */
  const arm = (armed) => {
    remove.classList.toggle("armed", armed);
    remove.textContent = armed ? "Remove?" : "×";
  };
  remove.onclick = () => (remove.classList.contains("armed") ? actions.remove() : arm(true));
  remove.onblur = () => arm(false);
  return el("li", "", show, remove);
}
