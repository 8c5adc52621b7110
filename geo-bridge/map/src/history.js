/** @import { Table } from "./api.js" */
/** @import { Step } from "./types.js" */
import { messageOf } from "./api.js";
import { byId, field, setText, showFacts } from "./dom.js";
import { paddingBeside } from "./free-space.js";
import { formatProperties } from "./properties.js";
import { MOST_STEPS, Track } from "./track.js";
import { TrackLayer } from "./track-layer.js";

const EXTEND_MS = 2000;
const CUT = `These are the first ${MOST_STEPS.toLocaleString("en")} steps. Choose a shorter time to see later ones.`;

/** @param {Step} step */
function factsOf({ geometry, written_at: writtenAt, time, ended }) {
  const written = new Date(writtenAt).toLocaleString();
  if (!geometry) return [[ended === "expired" ? "Expired" : "Deleted", written]];
  const [lon, lat] = geometry.coordinates;
  const facts = [["Written", written], ["Position", `${lat.toFixed(5)}, ${lon.toFixed(5)}`]];
  return time ? [...facts, ["Time", new Date(time).toLocaleString()]] : facts;
}

/** The past of the selected feature, if its table keeps that: its track, and the controls that step along it. */
export class History {
  /** @type {string | undefined} */ #id;
  /** @type {Step[]} */ #steps = [];
  /** Null follows the newest step. @type {number | null} */ #chosen = null;
  #reading = new AbortController();
  #layer;
  #table;
  #map;

  /** @param {Table} table @param {L.Map} map */
  constructor(table, map) {
    this.#table = table;
    this.#map = map;
    this.#layer = new TrackLayer(map);
    byId("history-span").onchange = byId("history-until").onchange = () => this.#restart();
    byId("history-step").oninput = () => this.#choose(field("history-step").valueAsNumber);
    byId("history-back").onclick = () => this.#choose(this.#index - 1);
    byId("history-forward").onclick = () => this.#choose(this.#index + 1);
    map.on("moveend", () => this.#steps.length && this.#layer.draw(this.#steps, this.#index));
  }

  /** @param {string | undefined} id The selected feature's. */
  follow(id) {
    if (id === this.#id) return;
    this.#id = id;
    byId("history").hidden = true;
    this.#restart();
  }

  get #index() {
    return this.#chosen ?? this.#steps.length - 1;
  }

  #restart() {
    this.#reading.abort();
    this.#reading = new AbortController();
    this.#steps = [];
    this.#chosen = null;
    this.#layer.erase();
    this.#render();
    setText("history-note", "Reading…");
    if (this.#id !== undefined) this.#read(this.#id, this.#reading.signal);
  }

  /** @param {string} id @param {AbortSignal} signal */
  async #read(id, signal) {
    const until = field("history-until").value ? new Date(field("history-until").value) : undefined;
    const spanMs = Number(field("history-span").value) * 1000;
    const from = new Date(Math.max(0, (until?.getTime() ?? Date.now()) - spanMs));
    const track = new Track(this.#table, id, from, until);
    for (let isKept = false; !signal.aborted;) {
      try {
        isKept ||= await this.#table.keepsHistory();
        if (!isKept || signal.aborted) return;
        byId("history").hidden = false;
        await track.extend(signal);
        if (signal.aborted) return;
        this.#show(track);
        if (!track.mayGrow) return;
      } catch (error) {
        if (!signal.aborted) setText("history-note", `The history could not be read: ${messageOf(error)}`);
      }
      await new Promise((resolve) => setTimeout(resolve, EXTEND_MS));
    }
  }

  /** @param {Track} track */
  #show({ steps, isCut }) {
    if (isCut) setText("history-note", CUT);
    else setText("history-note", steps.length ? "" : "Nothing was written in this time.");
    if (steps.length === this.#steps.length) return;
    this.#steps = [...steps];
    this.#layer.draw(this.#steps, this.#index);
    this.#render();
  }

  /** @param {number} index */
  #choose(index) {
    this.#chosen = index === this.#steps.length - 1 ? null : index;
    this.#render();
    const at = this.#layer.draw(this.#steps, index);
    if (at) this.#map.panInside(at, { ...paddingBeside(byId("editor"), this.#map), animate: false });
  }

  #render() {
    const [index, count] = [this.#index, this.#steps.length];
    const step = this.#steps.at(index);
    byId("history-steps").hidden = !step;
    Object.assign(byId("history-step"), { max: count - 1, value: index });
    field("history-back").disabled = index <= 0;
    field("history-forward").disabled = index >= count - 1;
    setText("history-count", step ? `${(index + 1).toLocaleString("en")} of ${count.toLocaleString("en")}` : "");
    showFacts("history-facts", step ? factsOf(step) : []);
    setText("history-properties", step?.geometry ? formatProperties(step.properties) : "");
  }
}
