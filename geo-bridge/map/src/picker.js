/** @import { Table } from "./api.js" */
/** @import { Editor } from "./editor.js" */
/** @import { Points } from "./points.js" */
/** @import { Feature } from "./types.js" */
import { codeOf, messageOf } from "./api.js";
import { byId, el, field, setText, toast } from "./dom.js";
import { placeOn } from "./geo.js";

const MOST_CHOICES = 500;
const FOUND_ZOOM = 14;

/** @param {Feature} feature */
function titleOf({ id, properties }) {
  const name = properties?.name;
  return name && typeof name === "string" ? `${name} · ${id}` : id;
}

/** The ways to choose the feature to edit: by pointer, among those at one spot, and by id. */
export class Picker {
  #table;
  #editor;

  /**
   * @param {Table} table
   * @param {L.Map} map
   * @param {{points: Points, editor: Editor, drawing: () => boolean, dismiss: () => boolean}} page
   */
  constructor(table, map, { points, editor, drawing, dismiss }) {
    this.#table = table;
    this.#editor = editor;
    const tip = L.tooltip({ direction: "top", offset: [0, -10] });
    map.on("click", ({ containerPoint }) => {
      if (drawing()) return;
      const features = points.at(containerPoint);
      if (features.some(({ id }) => id === editor.id) || !editor.leave()) return;
      if (features.length) this.#select(features[0], features);
      tip.remove();
    });
    map.on("mousemove", ({ containerPoint, latlng, originalEvent }) => {
      const [feature, ...others] = drawing() || originalEvent.buttons ? [] : points.at(containerPoint);
      map.getContainer().classList.toggle("pointing", Boolean(feature));
      if (!feature || feature.id === editor.id) return void tip.remove();
      const text = others.length ? `${titleOf(feature)} and ${others.length} more` : titleOf(feature);
      tip.setLatLng(latlng).setContent(el("span", "", text)).addTo(map);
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
