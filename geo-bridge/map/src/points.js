/** @import { Badge } from "./clusters.js" */
/** @import { Frame } from "./frame.js" */
/** @import { Placed } from "./painter.js" */
/** @import { Change, Feature } from "./types.js" */
import { badgeOf, clustersOf } from "./clusters.js";
import { Dot } from "./dot.js";
import { eachInFrame } from "./frame.js";
import { paint } from "./painter.js";
import { CROSSING } from "./palette.js";

const RIPPLE_MS = 1100;
const MOST_RIPPLES = 60;
const REACH_PIXELS = 12;
/** Dots this close to each other look like one. */
const SPOT_PIXELS = 4;
/** Clusters begin above the first number of dots in view and end below the second, so that they do not flicker. */
const [CLUSTER_ABOVE, SCATTER_BELOW] = [5000, 4000];
/** Changes redraw a crowd no more often than this. */
const CROWD_REDRAW_MS = 250;

/** The features of the feed, on one canvas. */
export class Points {
  /** @type {Map<string, Dot>} */ #dots = new Map();
  /** @type {Set<Dot>} */ #gliding = new Set();
  /** @type {Map<string, {colour: string, since: number}>} */ #ripples = new Map();
  /** What the last frame drew, also just beyond its edges. @type {Placed[]} */ #placed = [];
  /** @type {Badge[]} */ #badges = [];
  /** The fences' labels, in the world's pixels. @type {L.Bounds[]} */ #labels = [];
  /** Called after each frame. */ onFrame = () => {};
  #canvas = L.DomUtil.create("canvas", "points leaflet-zoom-animated");
  #pen = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  #drawn = { corner: L.point(0, 0), zoom: 0 };
  #snapshot = 0;
  #clustered = false;
  #crowdTimer = 0;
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

  /** Counts the features on the screen: all, the dirty ones, and those of each kind. */
  tally() {
    const tally = { count: 0, dirty: 0, kinds: /** @type {Map<string, number>} */ (new Map()) };
    /** @type {Dot | undefined} */
    let last;
    eachInFrame(this.#dots.values(), this.#frame, 0, (dot) => {
      if (dot === last) return;
      last = dot;
      tally.count += 1;
      if (dot.dirty) tally.dirty += 1;
      tally.kinds.set(dot.kind, (tally.kinds.get(dot.kind) ?? 0) + 1);
    });
    return tally;
  }

  /** @param {string} id */
  get(id) {
    return this.#dots.get(id);
  }

  /** The old features stay until the snapshot is whole, so that the map does not blink. */
  beginSnapshot() {
    this.#snapshot += 1;
  }

  /** @param {Feature[]} features */
  addSnapshot(features) {
    const now = performance.now();
    for (const feature of features) this.#put(feature, now);
    this.#showChanges();
  }

  endSnapshot() {
    this.#dots.forEach((dot, id) => dot.snapshot === this.#snapshot || this.#dots.delete(id));
    this.#redraw();
  }

  clear() {
    this.#dots.clear();
    this.#redraw();
  }

  /** @param {Change[]} changes */
  apply(changes) {
    const now = performance.now();
    for (const { id, feature, fences } of changes) {
      if (feature) this.#put(feature, now);
      else this.#dots.delete(id);
      if (fences?.length && !this.#clustered && this.#ripples.size < MOST_RIPPLES) {
        this.#ripples.set(id, { colour: CROSSING[fences[0].event], since: now });
      }
    }
    this.#showChanges();
  }

  /** @param {L.Bounds[]} labels in the world's pixels */
  keepClearOf(labels) {
    this.#labels = labels;
    this.#redraw();
  }

  /** @param {L.Point} pixel */
  clusterAt(pixel) {
    return this.#badges.find(({ box }) => box.contains(pixel));
  }

  /** @param {Badge} cluster */
  membersOf({ cell }) {
    /** @type {Feature[]} */
    const features = [];
    const { corner, scale } = this.#frame;
    const frame = { corner: corner.add(cell.getTopLeft()), size: cell.getSize(), scale };
    eachInFrame(this.#dots.values(), frame, 0, (dot) => features.push(dot.feature));
    return features;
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

  /** @returns {Frame} */
  get #frame() {
    const map = this.#map;
    return { corner: map.getPixelBounds().getTopLeft(), size: map.getSize(), scale: 256 * 2 ** map.getZoom() };
  }

  /** With this many, in view or not, a frame takes too long for gliding. */
  get #isCrowd() {
    return this.#clustered || this.#dots.size > 4 * CLUSTER_ABOVE;
  }

  /** @param {Feature} feature @param {number} now */
  #put(feature, now) {
    let dot = this.#dots.get(feature.id);
    if (dot) dot.update(feature, now, !this.#isCrowd);
    else this.#dots.set(feature.id, (dot = new Dot(feature)));
    dot.snapshot = this.#snapshot;
    if (dot.trail.length) this.#gliding.add(dot);
  }

  #showChanges() {
    if (!this.#isCrowd) return this.#redraw();
    if (this.#crowdTimer) return;
    this.#crowdTimer = setTimeout(() => {
      this.#crowdTimer = 0;
      this.#redraw();
    }, CROWD_REDRAW_MS);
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
  }

  /** Decides what is drawn as a dot and what as a cluster. @param {Frame} frame @param {L.Bounds[]} labels */
  #arrange(frame, labels) {
    const most = this.#clustered ? SCATTER_BELOW : CLUSTER_ABOVE;
    const clusters = this.#dots.size > most ? clustersOf(this.#dots.values(), frame) : [];
    this.#clustered = clusters.reduce((sum, { count }) => sum + count, 0) > most;
    if (this.#clustered) {
      this.#placed = clusters.filter(({ count }) => count === 1);
      this.#badges = clusters.filter(({ count }) => count > 1).map((cluster) => badgeOf(cluster, labels));
    } else {
      this.#placed = [];
      this.#badges = [];
      eachInFrame(this.#dots.values(), frame, REACH_PIXELS, (dot, x, y) => this.#placed.push({ dot, x, y }));
    }
  }

  /** @param {number} now */
  #draw(now) {
    const ratio = Math.min(devicePixelRatio, 2);
    this.#cover(ratio);
    const frame = this.#frame;
    const labels = this.#labels.map((box) =>
      L.bounds(box.getTopLeft().subtract(frame.corner), box.getBottomRight().subtract(frame.corner)));
    for (const dot of this.#gliding) if (!dot.advance(now)) this.#gliding.delete(dot);
    this.#arrange(frame, labels);
    const placed = this.#placed;
    for (const [id, { since }] of this.#ripples) if (now - since >= RIPPLE_MS) this.#ripples.delete(id);
    const ripples = [];
    for (const { dot, x, y } of this.#ripples.size ? placed : []) {
      const ripple = this.#ripples.get(dot.feature.id);
      if (ripple) ripples.push({ x, y, colour: ripple.colour, age: (now - ripple.since) / RIPPLE_MS });
    }
    paint(this.#pen, { placed, badges: this.#badges, labels, ripples, scale: frame.scale, ratio });
    this.onFrame();
    if (this.#gliding.size || this.#ripples.size) this.#redraw();
  }
}
