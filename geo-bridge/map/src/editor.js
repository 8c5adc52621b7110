/** @import { Table } from "./api.js" */
/** @import { Dot } from "./dot.js" */
/** @import { Feature, Written } from "./types.js" */
import { codeOf, messageOf } from "./api.js";
import { byId, field, setText, toast } from "./dom.js";
import { keepClearOf, showPanel } from "./editor-panel.js";
import { nearLon, placeOn, pointAt } from "./geo.js";
import { formatProperties, mergeProperties, parseProperties } from "./properties.js";

const CONFLICT = "Someone else changed this feature first, so your change was not made.";
const OUTRUN = "This feature has just moved, so your change was not made. You can try again.";
const REPLACED = "A later write has replaced your change. An edit lasts until a revert or a new position report.";

/** @param {Feature} a @param {Feature} b */
const samePlace = (a, b) => String(a.geometry.coordinates) === String(b.geometry.coordinates);
/** @param {Feature} a @param {Feature} b */
const sameProperties = (a, b) => formatProperties(a.properties) === formatProperties(b.properties);

/**
 * @typedef {object} Selection
 * @property {Feature | null} feature The newest version known; null until it is created.
 * @property {Feature | null} typedOn The version that the text box showed when typing began.
 * @property {Feature | null} draggedFrom The version that was current when the drag began.
 * @property {Feature | null} edited This window's last edit, until the feature is clean again.
 * @property {boolean} busy
 */

/** The selected feature: its marker, and the writes made to it. */
export class Editor {
  /** @type {Selection | null} */ #selection = null;
  #marker = L.marker([0, 0], { icon: L.divIcon({ className: "pin", iconSize: [26, 26] }), draggable: true });
  #table;
  #map;

  /** @param {Table} table @param {L.Map} map */
  constructor(table, map) {
    this.#table = table;
    this.#map = map;
    this.#marker.on("dragstart", () => {
      if (this.#selection) this.#selection.draggedFrom = this.#selection.feature;
    });
    this.#marker.on("dragend", () => this.#drop());
    // Without a listener here, the click that ends a drag would reach the map and close the editor.
    this.#marker.on("click", L.DomEvent.stopPropagation);
    // Focus holds the text still, or a feature that is written every second could not be typed into.
    byId("properties").onfocus = byId("properties").oninput = () => this.#setTyping(true);
    byId("properties").onblur = () => {
      const base = this.#selection?.typedOn;
      if (base && field("properties").value === formatProperties(base.properties)) this.#setTyping(false);
    };
    byId("discard").onclick = () => {
      setText("editor-error", "");
      this.#setTyping(false);
    };
    byId("close-editor").onclick = () => this.close();
    byId("create").onclick = () => this.#create();
    byId("apply").onclick = () => this.#apply();
    byId("save").onclick = () => this.#write((feature) => table.settle(feature, "save"));
    byId("revert").onclick = () => this.#write((feature) => table.settle(feature, "revert"));
    byId("delete").onclick = () => this.#write((feature) => table.remove(feature));
  }

  get id() {
    return this.#selection?.feature?.id;
  }

  /** @param {Feature} feature */
  select(feature) {
    this.#open(feature, placeOn(feature, this.#map));
  }

  /** @param {L.LatLng} at */
  begin(at) {
    field("feature-id").value = `point-${Math.random().toString(36).slice(2, 8)}`;
    field("properties").value = formatProperties({ name: "" });
    this.#open(null, at);
    field("feature-id").select();
  }

  close() {
    this.#selection = null;
    this.#marker.remove();
    byId("editor").hidden = true;
  }

  /** @param {Feature | null | undefined} feature The feed's news of the selected feature: none if out of its view. */
  observe(feature) {
    const selection = this.#selection;
    if (!selection) return;
    if (feature) this.#learn(selection, feature);
    else if (!selection.busy) this.#reread(selection);
  }

  /** Keeps the marker on its dot while that glides. @param {Dot | undefined} dot */
  track(dot) {
    const selection = this.#selection;
    if (!dot || !selection || selection.draggedFrom || dot.feature.version !== selection.feature?.version) return;
    const at = this.#map.unproject([dot.x * 256, dot.y * 256], 0);
    this.#marker.setLatLng([at.lat, nearLon(at.lng, this.#map.getCenter().lng)]);
  }

  /** @param {Feature | null} feature @param {L.LatLng} at */
  #open(feature, at) {
    this.#selection = { feature, typedOn: null, draggedFrom: null, edited: null, busy: false };
    this.#marker.setLatLng(at).addTo(this.#map);
    setText("editor-error", "");
    this.#render();
    keepClearOf(this.#map.latLngToContainerPoint(at));
  }

  #render() {
    if (!this.#selection) return;
    const { feature, typedOn, draggedFrom, busy } = this.#selection;
    showPanel(feature, { typing: Boolean(typedOn), busy });
    this.#marker.getElement()?.classList.toggle("dirty", feature?.state === "dirty");
    if (busy) this.#marker.dragging?.disable();
    else this.#marker.dragging?.enable();
    if (feature && !draggedFrom) this.#marker.setLatLng(placeOn(feature, this.#map));
  }

  /** @param {boolean} typing */
  #setTyping(typing) {
    const selection = this.#selection;
    if (!selection?.feature) return;
    selection.typedOn = typing ? (selection.typedOn ?? selection.feature) : null;
    this.#render();
  }

  /** @param {Selection} selection @param {Feature} feature */
  #learn(selection, feature) {
    if (!selection.feature || feature.version >= selection.feature.version) selection.feature = feature;
    const { edited, feature: newest } = selection;
    if (edited && newest.state === "clean") {
      selection.edited = null;
      if (!samePlace(edited, newest) || !sameProperties(edited, newest)) this.#warn(selection, REPLACED);
    }
    this.#render();
  }

  /** @param {Selection} selection @param {string} message */
  #warn(selection, message) {
    if (selection === this.#selection) setText("editor-error", message);
    else toast(message);
  }

  /** @param {Selection} selection */
  async #reread(selection, id = selection.feature?.id) {
    if (id === undefined) return;
    try {
      this.#learn(selection, await this.#table.get(id));
    } catch (error) {
      if (codeOf(error) !== "not_found" || selection !== this.#selection) return;
      this.close();
      toast(`“${id}” was deleted or has expired.`);
    }
  }

  #create() {
    this.#attempt(() => this.#table.create(field("feature-id").value, {
      type: "Feature",
      geometry: pointAt(this.#marker.getLatLng()),
      properties: parseProperties(field("properties").value),
    }));
  }

  #apply() {
    this.#write(async (feature, selection) => {
      const base = selection.typedOn ?? feature;
      const mine = parseProperties(field("properties").value);
      const merged = mergeProperties(base.properties ?? {}, mine, feature.properties ?? {});
      // Without a merge, the version that was typed on is sent, and the server refuses it.
      const edited = await this.#table.edit({ ...(merged ? feature : base), properties: merged ?? mine });
      selection.typedOn = null;
      return edited;
    });
  }

  #drop() {
    const geometry = pointAt(this.#marker.getLatLng());
    // A drag overrides the positions reported while it lasted, but not another person's edit.
    this.#write((feature, { draggedFrom }) =>
      this.#table.edit({ ...(feature.state === "dirty" && draggedFrom ? draggedFrom : feature), geometry }));
  }

  /** @param {(feature: Feature, selection: Selection) => Promise<Written | void>} action */
  #write(action) {
    const selection = this.#selection;
    const feature = selection?.feature;
    if (feature) this.#attempt(() => action(feature, selection));
  }

  /** @param {() => Promise<Written | void>} action Gives the feature as written, or nothing if it deleted it. */
  async #attempt(action) {
    const selection = this.#selection;
    if (!selection || selection.busy) return;
    const before = selection.feature;
    selection.busy = true;
    selection.edited = null;
    setText("editor-error", "");
    this.#render();
    try {
      const written = await action();
      if (written) await this.#accept(selection, written);
      else if (selection === this.#selection) this.close();
    } catch (error) {
      const message = await this.#explain(selection, before, error);
      if (selection === this.#selection || codeOf(error) !== "not_found") this.#warn(selection, message);
    }
    selection.busy = false;
    selection.draggedFrom = null;
    this.#render();
  }

  /** @param {Selection} selection @param {Written} written */
  async #accept(selection, written) {
    if (written.geometry) {
      if (written.state === "dirty") selection.edited = written;
      return this.#learn(selection, written);
    }
    await this.#reread(selection, written.id);
    const newest = selection.feature;
    if (selection === this.#selection && newest && newest.version > written.version) this.#warn(selection, REPLACED);
  }

  /** @param {Selection} selection @param {Feature | null} before @param {unknown} error */
  async #explain(selection, before, error) {
    const code = codeOf(error);
    if (code === "conflict" || code === "not_found") await this.#reread(selection);
    if (code !== "conflict") return messageOf(error);
    const { feature } = selection;
    if (!before || !feature) return "A feature with this id exists already.";
    if (feature.state === "clean" && !samePlace(before, feature) && sameProperties(before, feature)) return OUTRUN;
    if (!selection.typedOn || selection.draggedFrom) return `${CONFLICT} This is their version.`;
    selection.typedOn = feature;
    return `${CONFLICT} Apply again to replace their properties, or discard your text to see them.`;
  }
}
