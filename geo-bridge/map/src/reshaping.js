/** @import { Handle } from "./handles.js" */
/** @import { Area } from "./types.js" */
import { nearLon } from "./geo.js";
import { handlesOf } from "./handles.js";
import { SKETCH } from "./palette.js";
import { Shape } from "./shape.js";

const MOST_HANDLES = 300;

/** A draft of an area, with markers to drag it by. */
export class Reshaping {
  isChanged = false;
  /** Whether too many corners are in view to offer them. */ isCrowded = false;
  /** @type {Shape | undefined} */ #sketch;
  #markers = L.layerGroup();
  #dragging = false;
  #handles;
  #map;
  #onChange;

  /** @param {Area} area @param {L.Map} map @param {() => void} onChange */
  constructor(area, map, onChange) {
    this.area = area;
    this.#handles = handlesOf(area);
    this.#map = map;
    this.#onChange = onChange;
    this.#markers.addTo(map);
    map.on("moveend", this.#offerHandles, this);
    this.#offerHandles();
  }

  end() {
    this.#map.off("moveend", this.#offerHandles, this);
    this.#markers.remove();
    this.#sketch?.remove();
  }

  #drawSketch() {
    this.#sketch?.remove();
    this.#sketch = new Shape(this.area, SKETCH, this.#map);
    this.#sketch.moveNear(this.#map.getCenter().lng);
  }

  #offerHandles() {
    if (this.#dragging) return;
    const view = this.#map.getBounds();
    const middle = view.getCenter().lng;
    /** @param {Handle} handle */
    const placeOf = ({ at: [lon, lat] }) => L.latLng(lat, nearLon(lon, middle));
    const isFew = this.#handles.length <= MOST_HANDLES;
    const offered = isFew ? this.#handles : this.#handles.filter((handle) => view.contains(placeOf(handle)));
    this.isCrowded = offered.length > MOST_HANDLES;
    this.#markers.clearLayers();
    for (const handle of this.isCrowded ? [] : offered) this.#markers.addLayer(this.#marker(handle, placeOf(handle)));
    this.#drawSketch();
    this.#onChange();
  }

  /** @param {Handle} handle @param {L.LatLng} start */
  #marker(handle, start) {
    const icon = L.divIcon({ className: `handle ${handle.role}`, iconSize: [28, 28] });
    const marker = L.marker(start, { icon, draggable: true, keyboard: false });
    marker.on("dragstart", () => {
      this.#dragging = true;
      this.#markers.eachLayer((other) => other === marker || this.#markers.removeLayer(other));
    });
    marker.on("drag", () => {
      const { lat, lng } = marker.getLatLng();
      this.area = handle.moved([handle.at[0] + lng - start.lng, lat]);
      this.isChanged = true;
      this.#drawSketch();
    });
    marker.on("dragend", () => {
      this.#dragging = false;
      this.#handles = handlesOf(this.area);
      this.#offerHandles();
    });
    return marker;
  }
}
