import { splitAddress } from "../url.js";

/** The addresses at which the cluster may be found, and the one in use. */
export class Nodes {
  readonly #given: string[];
  #all: string[];
  #current: string;

  constructor(addresses: string[]) {
    const first = Math.floor(Math.random() * addresses.length);
    this.#given = [...addresses.slice(first), ...addresses.slice(0, first)];
    this.#all = this.#given;
    this.#current = this.#given[0]!;
  }

  get current(): string {
    return this.#current;
  }

  get count(): number {
    return this.#all.length;
  }

  /** Goes on to the next address, unless another request has already left this one. */
  leave(address: string): void {
    if (address === this.#current) this.#current = this.#all[(this.#all.indexOf(address) + 1) % this.count]!;
  }

  /** The members come behind the URL's own addresses, since this machine may have no route to them. */
  learn(members: string[]): void {
    this.#all = [...new Set([...this.#given, ...members.filter(splitAddress)])];
  }
}
