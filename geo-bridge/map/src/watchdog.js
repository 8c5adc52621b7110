const QUIET_MS = 5000;
const ANSWER_MS = 8000;

/** Notices a bridge that has stopped. A page cannot see a socket's pings, so a quiet bridge is asked over HTTP. */
export class Watchdog {
  #timer = 0;
  /** @type {AbortController | undefined} */ #probe;
  #onSilence;

  /** @param {() => void} onSilence */
  constructor(onSilence) {
    this.#onSilence = onSilence;
  }

  /** Starts the wait afresh. */
  heard() {
    this.stop();
    this.#timer = setTimeout(() => this.#ask(), QUIET_MS);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#probe?.abort();
    this.#probe = undefined;
  }

  async #ask() {
    const probe = (this.#probe = new AbortController());
    this.#timer = setTimeout(this.#onSilence, ANSWER_MS);
    const response = await fetch("healthz", { cache: "no-store", signal: probe.signal }).catch(() => null);
    // A proxy answers 502 to 504 in place of a bridge that does not.
    if (response && response.status < 500 && !probe.signal.aborted) this.heard();
  }
}
