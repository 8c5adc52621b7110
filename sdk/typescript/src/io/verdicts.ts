import { type Fault, fromFault } from "../error.js";
import type { Reply } from "./connections.js";
import type { Call, Result } from "./protocol.js";

interface Answer {
  error?: Fault;
  results?: Result[];
}

/** What the tries of one call have shown so far, for each of its items. A call that is no batch has one. */
export class Verdicts {
  readonly #call: Call;
  readonly #results: (Result | undefined)[];
  /** Whether an earlier try may have taken effect. */
  readonly #doubts: boolean[];
  #answer: unknown;
  /** Why the last try settled nothing. */
  problem = "";

  constructor(call: Call) {
    this.#call = call;
    this.#results = new Array<undefined>(call.items ?? 1).fill(undefined);
    this.#doubts = this.#results.map(() => false);
  }

  get isComplete(): boolean {
    return !this.#results.includes(undefined);
  }

  get mayRepeat(): boolean {
    return this.#call.repetition !== "once" || !this.#doubts.includes(true);
  }

  recordSilence(problem: string, mayHaveArrived: boolean): void {
    this.problem = problem;
    if (mayHaveArrived) this.#doubts.fill(true);
  }

  recordReply(reply: Reply): void {
    const answer = parse(reply);
    const isBatch = this.#call.items !== undefined;
    if (isBatch && answer?.results?.length === this.#results.length) {
      answer.results.forEach((result, index) => this.#record(index, result));
    } else if (answer?.error) {
      this.#results.forEach((_, index) => this.#record(index, { error: answer.error }));
    } else if (answer && !isBatch && reply.status < 300) {
      this.#answer = reply.text ? answer : undefined;
      this.#record(0, {});
    } else if (reply.status >= 400 && reply.status < 500 && reply.status !== 408) {
      const message = `the node refused the request with status ${reply.status}`;
      const error = { code: reply.status === 413 ? "too_large" : "invalid", message, outcome_unknown: false };
      this.#results.forEach((_, index) => this.#record(index, { error }));
    } else {
      this.recordSilence(`a node answered with status ${reply.status} and no verdict`, true);
    }
  }

  /** A batch's results, or another call's answer. Items with no verdict fail with this code and message. */
  conclude(code = "unavailable", message = this.problem): unknown {
    const results = this.#results.map(
      (result, index) => result ?? { error: { code, message, outcome_unknown: this.#isInDoubt(index) } },
    );
    if (this.#call.items !== undefined) return results;
    if (results[0]?.error) throw fromFault(results[0].error);
    return this.#answer;
  }

  #record(index: number, result: Result): void {
    if (this.#results[index]) return;
    const { error } = result;
    if (!error) {
      this.#results[index] = result;
    } else if (error.code === "unavailable" || error.outcome_unknown) {
      this.problem = fromFault(error).detail;
      this.#doubts[index] ||= error.outcome_unknown;
    } else {
      // A key that is turned away at the door is told nothing of earlier tries.
      const coversAll = this.#call.repetition === "remembered" && error.code !== "denied";
      this.#results[index] = { error: { ...error, outcome_unknown: !coversAll && this.#isInDoubt(index) } };
    }
  }

  #isInDoubt(index: number): boolean {
    return this.#call.repetition !== "read" && this.#doubts[index] === true;
  }
}

function parse({ text }: Reply): Answer | undefined {
  try {
    return text ? (JSON.parse(text) as Answer) : {};
  } catch {
    return undefined;
  }
}
