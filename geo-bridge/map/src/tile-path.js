/** How far beyond its tile a path is true. No stroke is twice as wide. */
const MARGIN_PIXELS = 24;

/**
 * A path that is flattened against a frame round its tile. At full zoom a coast is millions of pixels long, and a
 * canvas takes seconds to stroke it, however little of it shows.
 */
export class TilePath {
  path = new Path2D();
  /** Where the true line has got to. */ #x = 0;
  #y = 0;
  /** Where the drawn line has got to. */ #penX = 0;
  #penY = 0;
  #size;

  /** @param {number} size of the tile in pixels */
  constructor(size) {
    this.#size = size;
  }

  /** @param {number} x @param {number} y */
  moveTo(x, y) {
    this.#x = x;
    this.#y = y;
    this.#penX = this.#framed(x);
    this.#penY = this.#framed(y);
    this.path.moveTo(this.#penX, this.#penY);
  }

  /** A quadratic curve. @param {number} viaX @param {number} viaY @param {number} x @param {number} y */
  curveTo(viaX, viaY, x, y) {
    const left = Math.min(this.#x, viaX, x);
    const right = Math.max(this.#x, viaX, x);
    const top = Math.min(this.#y, viaY, y);
    const bottom = Math.max(this.#y, viaY, y);
    if (Math.min(right, bottom) < -MARGIN_PIXELS || Math.max(left, top) > this.#size + MARGIN_PIXELS) {
      this.#drawTo(this.#framed(x), this.#framed(y));
    } else if (Math.max(right - left, bottom - top) > this.#size) {
      const [firstX, firstY] = [(this.#x + viaX) / 2, (this.#y + viaY) / 2];
      const [secondX, secondY] = [(viaX + x) / 2, (viaY + y) / 2];
      this.curveTo(firstX, firstY, (firstX + secondX) / 2, (firstY + secondY) / 2);
      this.curveTo(secondX, secondY, x, y);
    } else {
      this.#drawTo(this.#x, this.#y);
      this.path.quadraticCurveTo(viaX, viaY, x, y);
      this.#penX = x;
      this.#penY = y;
    }
    this.#x = x;
    this.#y = y;
  }

  /** @param {number} value */
  #framed(value) {
    return Math.min(Math.max(value, -MARGIN_PIXELS), this.#size + MARGIN_PIXELS);
  }

  /** @param {number} x @param {number} y */
  #drawTo(x, y) {
    if (x !== this.#penX || y !== this.#penY) this.path.lineTo(x, y);
    this.#penX = x;
    this.#penY = y;
  }
}
