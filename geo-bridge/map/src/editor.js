/** @import { Table } from "./api.js" */
/** @import { Dot } from "./dot.js" */
/** @import { Feature, Written } from "./types.js" */
import { codeOf, messageOf } from "./api.js";
import { byId, field, mayDropText, setText, toast } from "./dom.js";
import { keepClearOf, showPanel } from "./editor-panel.js";
import { nearLon, placeOn, pointAt } from "./geo.js";
import { OwnChange } from "./own-change.js";
import { formatProperties, mergeProperties, parseProperties } from "./properties.js";

const NEW_PROPERTIES = formatProperties({ name: "" });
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
 * @property {boolean} contested Whether another person may have edited it since the drag began.
 * @property {OwnChange} own This window's edits, until they are reverted or replaced.
 * @property {boolean} busy
 */

/** The selected feature: its marker, and the writes made to it. */
export class Editor {
  /** @type {Selection | null} */ #selection = null;
  #marker = L.marker([0, 0], { icon: L.divIcon({ className: "pin", iconSize: [26, 26] }), draggable: true });
  /** Called whenever another feature, or none, may be selected. */ onSelect = () => {};
  #suggestedId = "";
  #table;
  #map;

  /** @param {Table} table @param {L.Map} map */
  constructor(table, map) {
    this.#table = table;
    this.#map = map;
    this.#marker.on("dragstart", () => {
      const selection = this.#selection;
      if (!selection) return;
      selection.draggedFrom = selection.feature;
      selection.contested = false;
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
    byId("close-editor").onclick = () => this.leave();
    byId("create").onclick = () => this.#create();
    byId("apply").onclick = () => this.#apply();
    byId("save").onclick = () => this.#write((feature) => table.settle(feature, "save"));
    byId("revert").onclick = () => this.#write(async (feature, selection) => {
      const written = await table.settle(feature, "revert");
      selection.own = new OwnChange();
      return written;
    });
    byId("delete").onclick = () => this.#write((feature) => table.remove(feature));
  }

  get id() {
    return this.#selection?.feature?.id;
  }

  /** Whether it holds typed text that has not been written. */
  get hasText() {
    const selection = this.#selection;
    if (!selection) return false;
    const text = field("properties").value;
    if (!selection.feature) return text !== NEW_PROPERTIES || field("feature-id").value !== this.#suggestedId;
    return Boolean(selection.typedOn && text !== formatProperties(selection.typedOn.properties));
  }

  /** @param {Feature} feature */
  select(feature) {
    this.#open(feature, placeOn(feature, this.#map));
  }

  /** @param {L.LatLng} at */
  begin(at) {
    this.#suggestedId = `point-${Math.random().toString(36).slice(2, 8)}`;
    field("feature-id").value = this.#suggestedId;
    field("properties").value = NEW_PROPERTIES;
    this.#open(null, at);
    field("feature-id").select();
  }

  /** Closes it, unless the user wants to keep their text. @returns {boolean} whether it is closed */
  leave() {
    if (this.hasText && !mayDropText()) return false;
    this.#close();
    return true;
  }

  #close() {
    this.#selection = null;
    this.#marker.remove();
    byId("editor").hidden = true;
    this.onSelect();
  }

  /**
   * @param {Feature | null | undefined} feature The feed's news of the selected feature: none if out of its view.
   * @param {"change" | "snapshot"} source A snapshot may have skipped versions.
   */
  observe(feature, source) {
    const selection = this.#selection;
    if (!selection) return;
    // Only an unbroken run of clean versions is known to be position reports: a saved edit is clean too.
    const isReport = source === "change" && feature?.state === "clean" && selection.feature?.state === "clean";
    if (!isReport && feature?.version !== selection.feature?.version) selection.contested = true;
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
    const own = new OwnChange();
    this.#selection = { feature, typedOn: null, draggedFrom: null, contested: false, own, busy: false };
    this.#marker.setLatLng(at).addTo(this.#map);
    setText("editor-error", "");
    this.#render();
    keepClearOf(at, this.#map);
  }

  #render() {
    if (!this.#selection) return;
    const { feature, typedOn, draggedFrom, busy } = this.#selection;
    showPanel(feature, { typing: Boolean(typedOn), busy });
    this.#marker.getElement()?.classList.toggle("dirty", feature?.state === "dirty");
    if (busy) this.#marker.dragging?.disable();
    else this.#marker.dragging?.enable();
    if (feature && !draggedFrom) this.#marker.setLatLng(placeOn(feature, this.#map));
    this.onSelect();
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
    // During a write, the news may be of that write.
    if (!selection.busy) this.#checkOwnChange(selection);
    this.#render();
  }

  /** @param {Selection} selection @param {string} [message] What to say in any case. */
  #checkOwnChange(selection, message) {
    if (selection.feature && selection.own.isReplacedBy(selection.feature)) {
      selection.own = new OwnChange();
      message ??= REPLACED;
    }
    if (message) this.#warn(selection, message);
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
      if (this.hasText) {
        field("feature-id").value = id;
        this.#open(null, this.#marker.getLatLng());
      } else {
        this.#close();
      }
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
      const edited = await this.#edit(selection, merged ? feature : base, { properties: merged ?? mine });
      selection.typedOn = null;
      return edited;
    });
  }

  #drop() {
    const geometry = pointAt(this.#marker.getLatLng());
    // A drag overrides the positions reported while it lasted, but not another person's edit.
    this.#write((feature, selection) =>
      this.#edit(selection, (selection.contested && selection.draggedFrom) || feature, { geometry }));
  }

  /** @param {Selection} selection @param {Feature} base @param {Partial<Feature>} change */
  async #edit(selection, base, change) {
    const wanted = { ...base, ...change };
    const written = await this.#table.edit(wanted);
    selection.own.add(base, written.geometry ? written : wanted, written.version);
    return written;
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
    let message;
    setText("editor-error", "");
    this.#render();
    try {
      const written = await action();
      if (written?.geometry) this.#learn(selection, written);
      else if (written) await this.#reread(selection, written.id);
      else if (selection === this.#selection) this.#close();
    } catch (error) {
      const explanation = await this.#explain(selection, before, error);
      if (selection === this.#selection || codeOf(error) !== "not_found") message = explanation;
    }
    this.#checkOwnChange(selection, message);
    selection.busy = false;
    selection.draggedFrom = null;
    this.#render();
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
