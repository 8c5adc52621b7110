/** @import { Placed } from "./painter.js" */
/** @import { Change, Feature } from "./types.js" */
import { Dot } from "./dot.js";
import { paint } from "./painter.js";
import { CROSSING } from "./palette.js";

const RIPPLE_MS = 1100;
const MOST_RIPPLES = 60;
const REACH_PIXELS = 12;
/** Dots this close to each other look like one. */
const SPOT_PIXELS = 4;

/** The features of the feed, on one canvas. */
export class Points {
  /** @type {Map<string, Dot>} */ #dots = new Map();
  /** @type {Map<string, {colour: string, since: number}>} */ #ripples = new Map();
  /** What the last frame drew, also just beyond its edges. @type {Placed[]} */ #placed = [];
  /** Called after each frame. */ onFrame = () => {};
  #canvas = L.DomUtil.create("canvas", "points leaflet-zoom-animated");
  #pen = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  #drawn = { corner: L.point(0, 0), zoom: 0 };
  #frameIsDue = false;
  #zooming = false;
  #map;

  /** @param {L.Map} map */
  constructor(map) {
    this.#map = map;
    const pane = map.createPane("points");
    pane.style.zIndex = "450";
    pane.append(this.#canvas);
    map.on("move resize viewreset", () => this.#redraw());
    map.on("zoomanim", (event) => this.#stretch(event));
    map.on("zoomend", () => {
      this.#zooming = false;
      this.#redraw();
    });
  }

  get inView() {
    const size = this.#map.getSize();
    const shown = this.#placed.filter(({ x, y }) => x >= 0 && y >= 0 && x <= size.x && y <= size.y);
    return [...new Set(shown.map(({ dot }) => dot.feature))];
  }

  /** @param {string} id */
  get(id) {
    return this.#dots.get(id);
  }

  /** @param {Feature[]} features */
  replace(features) {
    const old = this.#dots;
    const now = performance.now();
    this.#dots = new Map();
    for (const feature of features) this.#put(feature, old.get(feature.id), now);
    this.#redraw();
  }

  /** @param {Change[]} changes */
  apply(changes) {
    const now = performance.now();
    for (const { id, feature, fences } of changes) {
      if (feature) this.#put(feature, this.#dots.get(id), now);
      else this.#dots.delete(id);
      if (fences?.length && this.#ripples.size < MOST_RIPPLES) {
        this.#ripples.set(id, { colour: CROSSING[fences[0].event], since: now });
      }
    }
    this.#redraw();
  }

  /** The feature drawn nearest to a pixel, if within reach, then the others at its spot. @param {L.Point} pixel */
  at(pixel) {
    let [best, reach] = [/** @type {Placed | null} */ (null), REACH_PIXELS];
    for (const placed of this.#placed) {
      const distance = Math.hypot(placed.x - pixel.x, placed.y - pixel.y);
      if (distance <= reach) [best, reach] = [placed, distance];
    }
    if (!best) return [];
    const { x, y } = best;
    const others = this.#placed.filter((other) => other !== best && Math.hypot(other.x - x, other.y - y) < SPOT_PIXELS);
    return [best, ...others].map(({ dot }) => dot.feature);
  }

  /** @param {Feature} feature @param {Dot | undefined} dot @param {number} now */
  #put(feature, dot, now) {
    dot?.update(feature, now);
    this.#dots.set(feature.id, dot ?? new Dot(feature));
  }

  /** Scales the last frame along with Leaflet's zoom animation. @param {L.ZoomAnimEvent} event */
  #stretch({ center, zoom }) {
    const map = this.#map;
    const scale = map.getZoomScale(zoom, this.#drawn.zoom);
    const corner = map.project(center, zoom).subtract(map.getSize().divideBy(2));
    const offset = this.#drawn.corner.multiplyBy(scale).subtract(corner);
    this.#zooming = true;
    L.DomUtil.setTransform(this.#canvas, map.containerPointToLayerPoint(offset), scale);
  }

  #redraw() {
    if (this.#frameIsDue) return;
    this.#frameIsDue = true;
    requestAnimationFrame(() => {
      this.#frameIsDue = false;
      if (!this.#zooming) this.#draw(performance.now());
    });
  }

  /** @param {number} ratio */
  #cover(ratio) {
    const [map, canvas] = [this.#map, this.#canvas];
    const size = map.getSize();
    const pixels = size.multiplyBy(ratio).round();
    if (canvas.width !== pixels.x || canvas.height !== pixels.y) [canvas.width, canvas.height] = [pixels.x, pixels.y];
    Object.assign(canvas.style, { width: `${size.x}px`, height: `${size.y}px` });
    L.DomUtil.setPosition(canvas, map.containerPointToLayerPoint([0, 0]));
    this.#drawn = { corner: map.getPixelBounds().getTopLeft(), zoom: map.getZoom() };
    return size;
  }

  /** @param {number} now */
  #draw(now) {
    const ratio = Math.min(devicePixelRatio, 2);
    const size = this.#cover(ratio);
    const { corner, zoom } = this.#drawn;
    const scale = 256 * 2 ** zoom;
    const placed = [];
    let moving = false;
    for (const dot of this.#dots.values()) {
      if (dot.advance(now)) moving = true;
      const y = dot.y * scale - corner.y;
      if (y < -REACH_PIXELS || y > size.y + REACH_PIXELS) continue;
      let x = dot.x * scale - corner.x;
      x -= scale * Math.floor((x + REACH_PIXELS) / scale);
      for (; x <= size.x + REACH_PIXELS; x += scale) placed.push({ dot, x, y });
    }
    for (const [id, { since }] of this.#ripples) if (now - since >= RIPPLE_MS) this.#ripples.delete(id);
    const ripples = [];
    for (const { dot, x, y } of this.#ripples.size ? placed : []) {
      const ripple = this.#ripples.get(dot.feature.id);
      if (ripple) ripples.push({ x, y, colour: ripple.colour, age: (now - ripple.since) / RIPPLE_MS });
    }
    this.#placed = placed;
    paint(this.#pen, { placed, ripples, scale, ratio });
    this.onFrame();
    if (moving || this.#ripples.size) this.#redraw();
  }
}
