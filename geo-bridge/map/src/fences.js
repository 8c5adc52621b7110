/** @import { Table } from "./api.js" */
/** @import { Watch } from "./types.js" */
import { messageOf } from "./api.js";
import { byId, setText, toast } from "./dom.js";
import { Fence } from "./fence.js";
import { defaultQueue } from "./fence-form.js";
import { placeLabels } from "./fence-labels.js";

const MOST_FENCES = 2000;
const RELIST_MS = 4000;
const LEAST_RELIST_GAP_MS = 500;

/** The table's watches, kept current on the map and in the side list. */
export class Fences {
  /** @type {Map<string, Fence>} */ #fences = new Map();
  #more = false;
  #listing = false;
  #again = false;
  #chosen = "";
  #timer;
  #table;
  #map;

  /** @param {Table} table @param {L.Map} map */
  constructor(table, map) {
    this.#table = table;
    this.#map = map;
    map.on("moveend", () => this.#arrange());
    this.#showCommand();
    this.relist();
    this.#timer = setInterval(() => document.hidden || this.#listing || this.relist(), RELIST_MS);
  }

  stop() {
    clearInterval(this.#timer);
  }

  /** @param {string} name A watch that an event named. */
  mention(name) {
    if (!this.#fences.has(name) && !this.#more) this.relist();
  }

  async relist() {
    this.#again = true;
    if (this.#listing) return;
    this.#listing = true;
    while (this.#again) {
      this.#again = false;
      // The next round makes up for a failure, and the feed's state tells of an outage.
      const list = await this.#table.watches(MOST_FENCES).catch(() => null);
      if (list) this.#show(list.watches, list.more);
      await new Promise((resolve) => setTimeout(resolve, LEAST_RELIST_GAP_MS));
    }
    this.#listing = false;
  }

  /** @param {Watch[]} watches @param {boolean} more */
  #show(watches, more) {
    this.#more = more;
    setText("fence-count", more ? `first ${watches.length.toLocaleString("en")}` : String(watches.length));
    const definitions = new Set(watches.map((watch) => JSON.stringify(watch)));
    const gone = [...this.#fences.values()].filter((fence) => !definitions.has(fence.definition));
    for (const fence of gone) {
      fence.erase();
      this.#fences.delete(fence.watch.name);
    }
    const added = watches.filter(({ name }) => !this.#fences.has(name));
    for (const watch of added) {
      const actions = { show: () => this.#zoomTo(watch.name), remove: () => this.#remove(watch.name) };
      this.#fences.set(watch.name, new Fence(watch, this.#map, actions));
    }
    if (added.length) {
      byId("fences").replaceChildren(...watches.flatMap(({ name }) => this.#fences.get(name)?.row ?? []));
    }
    if (added.length || gone.length) this.#arrange();
    this.#showCommand();
  }

  #arrange() {
    const fences = [...this.#fences.values()];
    for (const fence of fences) fence.moveNear(this.#map.getCenter().lng);
    const chosen = this.#fences.get(this.#chosen);
    placeLabels(chosen ? [chosen, ...fences.filter((fence) => fence !== chosen)] : fences, this.#map);
  }

  #showCommand() {
    const fence = this.#fences.get(this.#chosen) ?? this.#fences.values().next().value;
    setText("pop-queue", fence?.watch.queue ?? defaultQueue(this.#table));
  }

  /** @param {string} name */
  #zoomTo(name) {
    const fence = this.#fences.get(name);
    this.#chosen = name;
    if (fence) this.#map.fitBounds(fence.bounds.pad(0.4));
    this.#showCommand();
  }

  /** @param {string} name */
  async #remove(name) {
    await this.#table.unwatch(name).catch((error) => toast(`The fence was not removed: ${messageOf(error)}`));
    this.relist();
  }
}
