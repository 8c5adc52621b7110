/** @import { Step } from "./types.js" */
import { nearLon } from "./geo.js";

const COLOUR = "#4fd8ff";
const LINE = { color: COLOUR, interactive: false };

/** A track on the map: bright up to the chosen step, which has a marker, and faint after it. */
export class TrackLayer {
  #whole = L.polyline([], { ...LINE, weight: 2, opacity: 0.35 });
  #past = L.polyline([], { ...LINE, weight: 3, opacity: 0.9 });
  #marker = L.marker([0, 0], {
    icon: L.divIcon({ className: "step", iconSize: [16, 16] }),
    interactive: false,
    keyboard: false,
  });
  #map;

  /** @param {L.Map} map */
  constructor(map) {
    this.#map = map;
  }

  /** @param {Step[]} steps @param {number} chosen @returns {L.LatLng | undefined} where the marker is */
  draw(steps, chosen) {
    const places = this.#placesOf(steps, chosen);
    this.#whole.setLatLngs(runsOf(places)).addTo(this.#map);
    this.#past.setLatLngs(runsOf(places.slice(0, chosen + 1))).addTo(this.#map);
    const at = places[chosen];
    if (at) this.#marker.setLatLng(at).addTo(this.#map);
    else this.#marker.remove();
    return at;
  }

  erase() {
    for (const layer of [this.#whole, this.#past, this.#marker]) layer.remove();
  }

  /** With no jump at 180, and the chosen step near the view. @param {Step[]} steps @param {number} chosen */
  #placesOf(steps, chosen) {
    let last = 0;
    const places = steps.map(({ geometry }) => {
      if (!geometry) return undefined;
      last = nearLon(geometry.coordinates[0], last);
      return L.latLng(geometry.coordinates[1], last);
    });
    const lon = places.slice(0, chosen + 1).findLast(Boolean)?.lng ?? last;
    const shift = nearLon(lon, this.#map.getCenter().lng) - lon;
    return places.map((at) => at && L.latLng(at.lat, at.lng + shift));
  }
}

/** A track breaks where its feature was deleted or expired. @param {(L.LatLng | undefined)[]} places */
function runsOf(places) {
  /** @type {L.LatLng[][]} */
  const runs = [[]];
  for (const at of places) {
    if (at) runs[runs.length - 1].push(at);
    else runs.push([]);
  }
  return runs.filter((run) => run.length);
}
