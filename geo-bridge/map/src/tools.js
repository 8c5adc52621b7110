/** @import { Area } from "./types.js" */
import { outline, polygonArea, toLatLngs } from "./areas.js";
import { byId, setText } from "./dom.js";
import { lonLat, nearLon, toBbox } from "./geo.js";
import { SKETCH } from "./palette.js";

/** @type {Record<string, string>} */
const HINTS = {
  point: "Click where the new point goes.",
  box: "Drag from one corner of the box to the other.",
  circle: "Drag from the centre of the circle to its edge.",
  polygon: "Click each corner, then the first one again.",
};
const NEAR_PIXELS = 9;

/** @typedef {{start: () => boolean, point: (at: L.LatLng) => void, area: (area: Area) => void}} Listener */

/** The toolbar, and the pointer while one of its tools is in use. */
export class Tools {
  active = "";
  /** @type {L.LatLng[]} */ #corners = [];
  #sketch = L.polygon([], SKETCH);
  #firstCorner = L.circleMarker([0, 0], { ...SKETCH, radius: 5, dashArray: "", fillOpacity: 1 });
  #buttons = [...byId("tools").querySelectorAll("button")];
  #centre;
  #map;
  #listener;

  /** @param {L.Map} map @param {Listener} listener */
  constructor(map, listener) {
    this.#map = map;
    this.#listener = listener;
    for (const button of this.#buttons) {
      button.onclick = () => {
        const tool = button.dataset.tool === this.active ? "" : (button.dataset.tool ?? "");
        if (!listener.start()) return;
        this.cancel();
        this.#use(tool);
      };
    }
    map.on("click", ({ latlng }) => this.#click(latlng));
    this.#centre = map.getCenter().lng;
    map.on("move", () => this.#followJump());
    map.getContainer().addEventListener("pointerdown", (event) => this.#press(event));
    addEventListener("pointermove", (event) => this.#move(event));
    addEventListener("pointerup", (event) => this.#release(event));
    this.#use("");
    byId("tools").hidden = false;
  }

  /** Puts the tool down and removes its sketch. */
  cancel() {
    this.#use("");
    this.#sketch.remove();
  }

  get #drags() {
    return this.active === "box" || this.active === "circle";
  }

  /** @param {string} tool */
  #use(tool) {
    this.active = tool;
    this.#corners = [];
    this.#firstCorner.remove();
    for (const button of this.#buttons) button.setAttribute("aria-pressed", String(button.dataset.tool === tool));
    setText("hint", tool && `${HINTS[tool]} Esc cancels.`);
    this.#map.getContainer().classList.toggle("drawing", Boolean(tool));
    this.#map.dragging[this.#drags ? "disable" : "enable"]();
  }

  /** A pan across 180 makes the map jump to the next copy of the world. What is being drawn goes with it. */
  #followJump() {
    const centre = this.#map.getCenter().lng;
    const jump = 360 * Math.round((centre - this.#centre) / 360);
    this.#centre = centre;
    if (!jump) return;
    /** @param {L.LatLng} at */
    const moved = (at) => L.latLng(at.lat, at.lng + jump);
    this.#corners = this.#corners.map(moved);
    this.#firstCorner.setLatLng(moved(this.#firstCorner.getLatLng()));
    if (this.#corners.length) this.#sketch.setLatLngs(this.#corners);
  }

  /** @param {L.LatLng} a @param {L.LatLng} b */
  #near(a, b) {
    return this.#map.project(a).distanceTo(this.#map.project(b)) < NEAR_PIXELS;
  }

  /** @param {L.LatLng} to @returns {Area} */
  #dragged(to) {
    const [from] = this.#corners;
    if (this.active === "box") return { bbox: toBbox(L.latLngBounds(from, to)) };
    return { circle: [...lonLat(from), Math.max(1, Math.round(from.distanceTo(to)))] };
  }

  /** @param {PointerEvent} event */
  #press(event) {
    const onControl = event.target instanceof Element && event.target.closest(".leaflet-control");
    if (this.#drags && event.button === 0 && !onControl) this.#corners = [this.#map.mouseEventToLatLng(event)];
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (!this.#corners.length) return;
    const at = this.#map.mouseEventToLatLng(event);
    if (this.#drags) {
      const parts = outline(this.#dragged(at));
      const middle = L.latLngBounds(toLatLngs(parts).flat(2)).getCenter().lng;
      this.#sketch.setLatLngs(toLatLngs(parts, nearLon(middle, this.#corners[0].lng) - middle));
    } else {
      this.#sketch.setLatLngs([...this.#corners, at]);
    }
    this.#sketch.addTo(this.#map);
  }

  /** @param {PointerEvent} event */
  #release(event) {
    if (!this.#drags || !this.#corners.length) return;
    const at = this.#map.mouseEventToLatLng(event);
    if (this.#near(at, this.#corners[0])) {
      this.#corners = [];
      this.#sketch.remove();
    } else {
      this.#finish(this.#dragged(at));
    }
  }

  /** @param {L.LatLng} at */
  #click(at) {
    if (this.active === "point") {
      this.cancel();
      this.#listener.point(at);
    } else if (this.active === "polygon") {
      const corners = this.#corners;
      const closes = corners.length > 0 && (this.#near(at, corners[0]) || this.#near(at, corners[corners.length - 1]));
      if (!closes) corners.push(at);
      this.#firstCorner.setLatLng(corners[0]).addTo(this.#map);
      this.#sketch.setLatLngs(corners).addTo(this.#map);
      if (closes && corners.length >= 3) this.#finish(polygonArea(corners));
    }
  }

  /** @param {Area} area */
  #finish(area) {
    this.#use("");
    this.#listener.area(area);
  }
}
