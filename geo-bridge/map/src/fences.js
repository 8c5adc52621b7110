/** @import { Table } from "./api.js" */
/** @import { Label } from "./fence-labels.js" */
/** @import { Watch } from "./types.js" */
import { messageOf } from "./api.js";
import { byId, setText, toast } from "./dom.js";
import { Fence } from "./fence.js";
import { defaultQueue } from "./fence-form.js";
import { placeLabels } from "./fence-labels.js";

const MOST_FENCES = 2000;
const RELIST_MS = 4000;
const LEAST_RELIST_GAP_MS = 500;

/**
 * @typedef {object} Listener
 * @property {(name: string) => void} picked In the list.
 * @property {() => void} listed
 * @property {(boxes: L.Bounds[]) => void} labelled With the labels' places, in the world's pixels.
 */

/** The table's watches, kept current on the map and in the side list. */
export class Fences {
  /** @type {Map<string, Fence>} */ #fences = new Map();
  /** @type {Label[]} */ #labels = [];
  #more = false;
  #listing = false;
  #again = false;
  #chosen = "";
  #timer;
  #table;
  #map;
  #listener;

  /** @param {Table} table @param {L.Map} map @param {Listener} listener */
  constructor(table, map, listener) {
    this.#listener = listener;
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

  /** Whether the table has more than are listed. */
  get hasMore() {
    return this.#more;
  }

  /** @param {string} name */
  get(name) {
    return this.#fences.get(name);
  }

  /** The watch as the bridge has it now. @param {string} name */
  async read(name) {
    const { watches } = await this.#table.watches(MOST_FENCES);
    return watches.find((watch) => watch.name === name);
  }

  /** The name of the fence whose label is at a place. @param {L.LatLng} at */
  labelAt(at) {
    return this.#labels.find(({ box }) => box.contains(this.#map.project(at)))?.name;
  }

  /** Gives a fence's label the first place, and shows how to pop its queue. @param {string} name */
  choose(name) {
    this.#chosen = name;
    this.#arrange();
    this.#showCommand();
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
      const actions = { show: () => this.#listener.picked(watch.name), remove: () => this.#remove(watch.name) };
      this.#fences.set(watch.name, new Fence(watch, this.#map, actions));
    }
    if (added.length) {
      byId("fences").replaceChildren(...watches.flatMap(({ name }) => this.#fences.get(name)?.row ?? []));
    }
    if (added.length || gone.length) this.#arrange();
    this.#showCommand();
    this.#listener.listed();
  }

  #arrange() {
    const fences = [...this.#fences.values()];
    for (const fence of fences) fence.shape?.moveNear(this.#map.getCenter().lng);
    const chosen = this.#fences.get(this.#chosen);
    this.#labels = placeLabels(chosen ? [chosen, ...fences.filter((fence) => fence !== chosen)] : fences, this.#map);
    this.#listener.labelled(this.#labels.map(({ box }) => box));
  }

  #showCommand() {
    const fence = this.#fences.get(this.#chosen) ?? this.#fences.values().next().value;
    setText("pop-queue", fence?.watch.queue ?? defaultQueue(this.#table));
  }

  /** @param {string} name */
  async #remove(name) {
    await this.#table.unwatch(name).catch((error) => toast(`The fence was not removed: ${messageOf(error)}`));
    this.relist();
  }
}
