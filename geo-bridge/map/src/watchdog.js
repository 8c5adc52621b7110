const TICK_MS = 1000;
/** The bridge says something every 2 s. */
const SILENT_TICKS = 6;

/** Notices a socket that has gone silent. It counts ticks, so that a page that was itself held up blames nobody. */
export class Watchdog {
  #timer = 0;
  #ticks = 0;
  #onSilence;

  /** @param {() => void} onSilence */
  constructor(onSilence) {
    this.#onSilence = onSilence;
  }

  start() {
    this.heard();
    this.#timer = setInterval(() => {
      this.#ticks += 1;
      if (this.#ticks > SILENT_TICKS) this.#onSilence();
    }, TICK_MS);
  }

  heard() {
    this.#ticks = 0;
  }

  stop() {
    clearInterval(this.#timer);
  }
}
