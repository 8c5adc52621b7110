/** @import { Table } from "./api.js" */
/** @import { Change, Crossings, Failure, Feature, FeedState } from "./types.js" */
import { codeOf, listTables } from "./api.js";
import { toBbox } from "./geo.js";
import { parseJson } from "./json.js";
import { Watchdog } from "./watchdog.js";

const DEBOUNCE_MS = 150;
const FIRST_RETRY_MS = 400;
const LAST_RETRY_MS = 10_000;
/** The feed covers this much more than the window on each side, so that a small pan needs no new snapshot. */
const MARGIN = 0.15;
/** After zooming in by more levels than this, a smaller viewport is worth its snapshot. */
const SPARE_ZOOM = 1;

/**
 * @typedef {object} Listener
 * @property {() => void} reset
 * @property {(features: Feature[]) => void} snapshot A page of it.
 * @property {() => void} ready
 * @property {(changes: Change[]) => void} changes
 * @property {(pairs: Crossings[]) => void} pairs Features that came near others, or parted from them.
 * @property {(state: FeedState, failure?: Failure) => void} state
 */

/** Follows the features in a map's viewport, across lost connections. */
export class Feed {
  /** @type {WebSocket | undefined} */ #socket;
  /** @type {{bounds: L.LatLngBounds, zoom: number} | null} */ #covered = null;
  #awaitsSnapshot = false;
  #retryMs = FIRST_RETRY_MS;
  #watchdog = new Watchdog(() => this.#reconnect());
  #table;
  #map;
  #listener;

  /** @param {Table} table @param {L.Map} map @param {Listener} listener */
  constructor(table, map, listener) {
    this.#table = table;
    this.#map = map;
    this.#listener = listener;
  }

  start() {
    let timer = 0;
    this.#map.on("moveend", () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.#follow(), DEBOUNCE_MS);
    });
    this.#listener.state("connecting");
    this.#connect();
  }

  #connect() {
    const url = new URL(`v1/tables/${encodeURIComponent(this.#table.name)}/feed`, location.href);
    const socket = (this.#socket = new WebSocket(url.href.replace(/^http/, "ws")));
    socket.onopen = () => this.#subscribe({ auth: this.#table.key });
    socket.onmessage = ({ data }) => {
      this.#watchdog.heard();
      this.#receive(parseJson(data));
    };
    socket.onclose = () => this.#reconnect();
    this.#watchdog.start();
  }

  /** Does not wait for the socket to close, which takes an answer from the bridge. */
  #hangUp() {
    this.#watchdog.stop();
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
  }

  #reconnect() {
    this.#hangUp();
    this.#listener.state("offline");
    setTimeout(() => this.#connect(), this.#retryMs * (0.5 + Math.random() / 2));
    this.#retryMs = Math.min(this.#retryMs * 2, LAST_RETRY_MS);
  }

  get #wanted() {
    return this.#map.getBounds().pad(MARGIN);
  }

  /** Asks for one snapshot at a time, since a large one takes seconds and the bridge would send each in full. */
  #follow() {
    if (this.#socket?.readyState !== WebSocket.OPEN || this.#awaitsSnapshot) return;
    const [covered, map] = [this.#covered, this.#map];
    if (!covered?.bounds.contains(map.getBounds()) || map.getZoom() > covered.zoom + SPARE_ZOOM) this.#subscribe({});
  }

  /** @param {{auth?: string}} greeting */
  #subscribe(greeting) {
    this.#covered = { bounds: this.#wanted, zoom: this.#map.getZoom() };
    this.#awaitsSnapshot = true;
    this.#socket?.send(JSON.stringify({ ...greeting, bbox: toBbox(this.#covered.bounds) }));
  }

  /** @param {{type: string, features: Feature[], changes: Change[], pairs: Crossings[], error: Failure}} message */
  #receive(message) {
    switch (message.type) {
      case "reset":
        this.#listener.reset();
        break;
      case "snapshot":
        this.#listener.snapshot(message.features);
        break;
      case "ready":
        this.#retryMs = FIRST_RETRY_MS;
        this.#awaitsSnapshot = false;
        this.#listener.ready();
        this.#listener.state("live");
        this.#follow();
        break;
      case "changes":
        this.#listener.changes(message.changes);
        break;
      case "pairs":
        this.#listener.pairs(message.pairs);
        break;
      case "error":
        this.#fail(message.error);
    }
  }

  /** @param {Failure} failure */
  #fail(failure) {
    const hasMoved = this.#covered && !this.#covered.bounds.equals(this.#wanted);
    this.#awaitsSnapshot = false;
    this.#covered = null;
    if (failure.code === "too_large" || failure.code === "invalid") {
      this.#listener.state(failure.code, failure);
      if (hasMoved) this.#follow();
    } else if (failure.code === "forbidden" || failure.code === "not_found") {
      this.#hangUp();
      this.#listener.state("closed", failure);
    } else if (failure.code === "denied") {
      this.#checkKey(failure);
    }
  }

  /** The bridge also denies a greeting that comes late, so the key gets a second hearing. @param {Failure} failure */
  async #checkKey(failure) {
    this.#hangUp();
    this.#listener.state("connecting");
    const isWrong = await listTables(this.#table.key).then(() => false, (error) => codeOf(error) === "denied");
    if (isWrong) this.#listener.state("closed", failure);
    else this.#reconnect();
  }
}
