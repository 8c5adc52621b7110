// Keeps a part of the page fresh, and says so when it is not.

import { explain } from "./api.js";
import { el, patch } from "./dom.js";
import { clock } from "./format.js";

const EVERY_MS = 2000;
const SLOW_MS = 4000;

/**
 * Runs `refresh` now, and again a while after each run has ended, until `signal` aborts. A hidden tab asks nothing.
 * @param {AbortSignal} signal @param {() => Promise<void>} refresh
 */
export async function repeat(signal, refresh, everyMs = EVERY_MS) {
  while (!signal.aborted) {
    await refresh();
    await new Promise((resolve) => setTimeout(resolve, everyMs));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
    }
  }
}

/** Content that is hidden until its first refresh, and dimmed under a notice while refreshes fail or hang. */
export class Live {
  #notice = el("p", { class: "notice warn", role: "status" });
  #freshAt = 0;

  /** @param {...Node} children */
  constructor(...children) {
    this.content = el("div", { class: "stack", hidden: "" }, ...children);
    this.element = el("div", "stack", this.#notice, this.content);
  }

  /** @param {AbortSignal} signal @param {() => Promise<void>} refresh @param {number} [everyMs] */
  follow(signal, refresh, everyMs) {
    repeat(signal, async () => {
      const warn = () => signal.aborted || this.#notice.textContent || this.#report("Waiting for an answer.");
      const slow = setTimeout(warn, SLOW_MS);
      try {
        await refresh();
        this.#freshAt = Date.now();
        this.content.hidden = false;
        this.#report("");
      } catch (error) {
        if (!signal.aborted) this.#report(explain(error));
      }
      clearTimeout(slow);
    }, everyMs);
  }

  /** @param {string} problem */
  #report(problem) {
    patch(this.#notice, problem, problem && this.#freshAt > 0 && ` These figures are from ${clock(this.#freshAt)}.`);
    this.content.classList.toggle("stale", problem !== "");
  }
}
