/** @import { Table } from "./api.js" */
/** @import { Step } from "./types.js" */

export const MOST_STEPS = 20_000;
const PAGE = 2000;

/** @param {Step} step */
const keyOf = ({ written_at: at, version, ended }) => `${at} ${version} ${ended}`;

/** What a table remembers of one feature in a stretch of time, the oldest first. */
export class Track {
  /** @type {Step[]} */ steps = [];
  /** Whether the stretch has more steps than are read. */ isCut = false;
  /** @type {Set<string>} */ #known = new Set();
  #table;
  #id;
  #from;
  #to;

  /** @param {Table} table @param {string} id @param {Date} from @param {Date} [to] Without it, the track goes on. */
  constructor(table, id, from, to) {
    this.#table = table;
    this.#id = id;
    this.#from = from.toISOString();
    this.#to = to?.toISOString();
  }

  get mayGrow() {
    return !this.#to && !this.isCut;
  }

  /** Reads the steps that it lacks. @param {AbortSignal} signal */
  async extend(signal) {
    // Several writes can share a time, so this asks for the last step's time again.
    const range = { from: this.steps.at(-1)?.written_at ?? this.#from, to: this.#to };
    let cursor;
    do {
      const page = await this.#table.history(this.#id, { ...range, cursor, limit: PAGE });
      for (const step of page.features.filter((each) => !this.#known.has(keyOf(each)))) {
        this.isCut = this.steps.length === MOST_STEPS;
        if (this.isCut) return;
        this.#known.add(keyOf(step));
        this.steps.push(step);
      }
      cursor = page.next;
    } while (cursor && !signal.aborted);
  }
}
