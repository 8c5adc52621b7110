/** @import { Watch } from "./types.js" */
import { el } from "./dom.js";
import { FENCE } from "./palette.js";
import { Shape } from "./shape.js";
import { shapeOf, summaryOf } from "./watch-facts.js";

const STYLE = { color: FENCE, weight: 1.5, opacity: 0.9, fillOpacity: 0.11, smoothFactor: 0.3, interactive: false };
const LABEL_PADDING_PIXELS = 20;
const WIDEST_LABEL_PIXELS = 180;
const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
ruler.font = `600 11px ${getComputedStyle(document.body).fontFamily}`;

/** One watch: its shape and label on the map, and its row in the list. */
export class Fence {
  #label;
  #map;

  /** @param {Watch} watch @param {L.Map} map @param {{show: () => void, remove: () => void}} actions */
  constructor(watch, map, actions) {
    this.watch = watch;
    this.definition = JSON.stringify(watch);
    this.row = row(watch, actions);
    this.#map = map;
    /** A watch for features that come near each other has none. */
    this.shape = watch.near ? undefined : new Shape(watch, STYLE, map);
    this.labelWidth = Math.min(ruler.measureText(watch.name).width + LABEL_PADDING_PIXELS, WIDEST_LABEL_PIXELS);
    const text = el("span", "", watch.name);
    text.style.width = `${this.labelWidth}px`;
    const icon = L.divIcon({ className: "fence-label", html: text, iconSize: [0, 0] });
    // This pane lies between the fences and the features, so a label hides no feature.
    const pane = "labels";
    if (!map.getPane(pane)) map.createPane(pane).style.zIndex = "425";
    this.#label = L.marker([0, 0], { icon, pane, interactive: false, keyboard: false });
  }

  /** @param {L.LatLng | undefined} at The middle of its label, if that is shown. */
  label(at) {
    if (at) this.#label.setLatLng(at).addTo(this.#map);
    else this.#label.remove();
  }

  erase() {
    this.shape?.remove();
    this.#label.remove();
    this.row.remove();
  }
}

/** @param {Watch} watch @param {{show: () => void, remove: () => void}} actions */
function row(watch, actions) {
  const text = el("span", "", el("b", "", watch.name), el("small", "", summaryOf(watch)));
  const show = el("button", "quiet show", el("i", shapeOf(watch)), text);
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
