/** @import { Table } from "./api.js" */
/** @import { Editor } from "./editor.js" */
/** @import { Points } from "./points.js" */
/** @import { Feature } from "./types.js" */
import { codeOf, messageOf } from "./api.js";
import { byId, el, field, setText, toast } from "./dom.js";
import { placeOn } from "./geo.js";

const MOST_CHOICES = 500;
const FOUND_ZOOM = 14;
const CLUSTER_ZOOM_STEP = 2;

/**
 * @typedef {object} Page
 * @property {Points} points
 * @property {Editor} editor
 * @property {() => boolean} drawing Whether the pointer has other work.
 * @property {() => boolean} dismiss Closes whatever is open, and tells whether it could.
 * @property {(at: L.LatLng) => void} missed Gets a click that was on no feature.
 */

/** @param {Feature} feature */
function titleOf({ id, properties }) {
  const name = properties?.name;
  return name && typeof name === "string" ? `${name} · ${id}` : id;
}

/** The ways to choose the feature to edit: by pointer, among those at one spot, and by id. */
export class Picker {
  #table;
  #editor;

  /** @param {Table} table @param {L.Map} map @param {Page} page */
  constructor(table, map, { points, editor, drawing, dismiss, missed }) {
    this.#table = table;
    this.#editor = editor;
    const tip = L.tooltip({ direction: "top", offset: [0, -10] });
    map.on("click", ({ containerPoint, latlng }) => {
      if (drawing()) return;
      tip.remove();
      const cluster = points.clusterAt(containerPoint);
      if (cluster && map.getZoom() < map.getMaxZoom()) {
        map.setView(map.containerPointToLatLng([cluster.x, cluster.y]), map.getZoom() + CLUSTER_ZOOM_STEP);
        return;
      }
      const features = cluster ? points.membersOf(cluster) : points.at(containerPoint);
      if (features.some(({ id }) => id === editor.id) || !dismiss()) return;
      if (features.length) this.#select(features[0], features);
      else missed(latlng);
    });
    /** @param {L.Point} pixel */
    const describe = (pixel) => {
      const cluster = points.clusterAt(pixel);
      if (cluster) return `${cluster.count.toLocaleString("en")} features`;
      const [feature, ...others] = points.at(pixel);
      if (!feature || feature.id === editor.id) return "";
      return others.length ? `${titleOf(feature)} and ${others.length} more` : titleOf(feature);
    };
    map.on("mousemove", ({ containerPoint, latlng, originalEvent }) => {
      const text = drawing() || originalEvent.buttons ? "" : describe(containerPoint);
      map.getContainer().classList.toggle("pointing", Boolean(text));
      if (text) tip.setLatLng(latlng).setContent(el("span", "", text)).addTo(map);
      else tip.remove();
    });
    map.on("mouseout movestart", () => tip.remove());
    byId("find").onsubmit = async (event) => {
      event.preventDefault();
      const feature = await this.#read(field("find-id").value);
      if (!feature || !dismiss()) return;
      map.setView(placeOn(feature, map), Math.max(map.getZoom(), FOUND_ZOOM), { animate: false });
      this.#select(feature, []);
    };
  }

  /** @param {string} id */
  async #read(id) {
    try {
      return await this.#table.get(id);
    } catch (error) {
      toast(codeOf(error) === "not_found" ? `No feature has the id “${id}”.` : messageOf(error));
      return null;
    }
  }

  /** @param {Feature} feature @param {Feature[]} spot All the features that were at its spot. */
  #select(feature, spot) {
    const choices = spot.slice(0, MOST_CHOICES);
    const list = field("spot");
    const count = spot.length > choices.length ? `First ${choices.length} of ${spot.length}` : spot.length;
    setText("spot-count", `${count} features here`);
    list.replaceChildren(...choices.map((choice) => new Option(titleOf(choice), choice.id)));
    list.value = feature.id;
    list.onchange = async () => {
      const id = list.value;
      const chosen = await this.#read(id);
      if (list.value !== id || this.#editor.id !== feature.id) return;
      if (chosen && this.#editor.leave()) this.#select(chosen, spot);
      else list.value = feature.id;
    };
    byId("spot-row").hidden = spot.length < 2;
    this.#editor.select(feature);
  }
}
