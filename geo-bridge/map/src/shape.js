/** @import { Area } from "./types.js" */
import { centreLines, outline, toLatLngs } from "./areas.js";
import { nearLon } from "./geo.js";

/** An area as drawn, in one copy of the world. */
export class Shape {
  #shift = 0;
  #parts;
  #lines;
  #fill;
  #centre;
  #middle;

  /** @param {Area} area @param {L.PolylineOptions} style @param {L.Map} map */
  constructor(area, style, map) {
    this.#parts = outline(area);
    this.#lines = centreLines(area);
    // A corridor's parts overlap, so they are filled as one and have no edges.
    /** @type {L.PolylineOptions} */
    const band = area.corridor ? { stroke: false, fillRule: "nonzero", fillOpacity: 0.22 } : {};
    this.#fill = L.polygon(toLatLngs(this.#parts), { ...style, ...band }).addTo(map);
    this.#centre = area.corridor && L.polyline(toLatLngs([this.#lines])[0], style).addTo(map);
    this.#middle = this.bounds.getCenter().lng;
  }

  get bounds() {
    return this.#fill.getBounds();
  }

  /** Moves it to the copy of the world that is nearest to a longitude. @param {number} lon */
  moveNear(lon) {
    const shift = Math.round(nearLon(this.#middle, lon) - this.#middle);
    if (shift === this.#shift) return;
    this.#shift = shift;
    this.#fill.setLatLngs(toLatLngs(this.#parts, shift));
    this.#centre?.setLatLngs(toLatLngs([this.#lines], shift)[0]);
  }

  remove() {
    this.#fill.remove();
    this.#centre?.remove();
  }
}
