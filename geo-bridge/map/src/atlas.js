import { unitX, unitY, unwrap } from "./geo.js";
import { TilePath } from "./tile-path.js";

/**
 * @typedef {{left: number, top: number, right: number, bottom: number}} Box
 * @typedef {{xs: Float64Array, ys: Float64Array, box: Box, runs: Box[]}} Line
 * @typedef {{land: Line[], borders: Line[]}} Atlas
 */

/** Vertices per run. A tile skips the runs it cannot see, so a continent costs it little. */
const RUN = 64;
/** @type {typeof import("topojson-client")} */
const topojson = Reflect.get(globalThis, "topojson");
/** @type {Map<string, Promise<Atlas>>} */
const loaded = new Map();

/** @param {Float64Array} xs @param {Float64Array} ys @param {number} from @param {number} to */
function boxOf(xs, ys, from, to) {
  const box = { left: Infinity, top: Infinity, right: -Infinity, bottom: -Infinity };
  for (let i = Math.max(from, 0); i < Math.min(to, xs.length); i++) {
    box.left = Math.min(box.left, xs[i]);
    box.right = Math.max(box.right, xs[i]);
    box.top = Math.min(box.top, ys[i]);
    box.bottom = Math.max(box.bottom, ys[i]);
  }
  return box;
}

/** @param {number[][]} points @returns {Line} */
function project(points) {
  const xs = new Float64Array(points.map(([lon]) => unitX(lon)));
  const ys = new Float64Array(points.map(([, lat]) => unitY(lat)));
  const runs = [];
  for (let i = 0; i < xs.length; i += RUN) runs.push(boxOf(xs, ys, i - 2, i + RUN + 2));
  return { xs, ys, runs, box: boxOf(xs, ys, 0, xs.length) };
}

/** @param {string} scale @returns {Promise<Atlas>} */
async function load(scale) {
  const world = await (await fetch(`vendor/countries-${scale}.json`)).json();
  const land = /** @type {GeoJSON.FeatureCollection<GeoJSON.MultiPolygon>} */ (
    /** @type {unknown} */ (topojson.feature(world, world.objects.land))
  );
  const rings = land.features.flatMap((feature) => feature.geometry.coordinates.flat());
  const borders = topojson.mesh(world, world.objects.countries, (a, b) => a !== b).coordinates;
  return {
    land: rings.map((ring) => project(unwrap(ring, true))),
    borders: borders.map((line) => project(unwrap(line, false))),
  };
}

/** Natural Earth's land and borders, in as much detail as a zoom level shows. @param {number} zoom */
export function atlasFor(zoom) {
  const scale = zoom <= 2 ? "110m" : zoom <= 5 ? "50m" : "10m";
  let atlas = loaded.get(scale);
  if (!atlas) {
    atlas = load(scale);
    loaded.set(scale, atlas);
    atlas.catch(() => loaded.delete(scale));
  }
  return atlas;
}

/**
 * The lines that touch a tile, in its pixels and with rounded corners.
 * @param {Line[]} lines
 * @param {L.Coords} tile
 * @param {number} size of the tile in pixels
 */
export function trace(lines, tile, size) {
  const path = new TilePath(size);
  const tiles = 2 ** tile.z;
  const margin = 0.1;
  for (const copy of [-1, 0, 1]) {
    const column = tile.x + copy * tiles;
    const [left, right] = [(column - margin) / tiles, (column + 1 + margin) / tiles];
    const [top, bottom] = [(tile.y - margin) / tiles, (tile.y + 1 + margin) / tiles];
    /** @param {Box} box */
    const seen = (box) => box.right >= left && box.left <= right && box.bottom >= top && box.top <= bottom;
    for (const { xs, ys, box, runs } of lines) {
      if (!seen(box)) continue;
      let x = (xs[0] * tiles - column) * size;
      let y = (ys[0] * tiles - tile.y) * size;
      path.moveTo(x, y);
      for (let i = 1; i < xs.length; i++) {
        if (i % RUN === 1 && !seen(runs[(i - 1) / RUN])) i = Math.min(i + RUN - 2, xs.length - 1);
        const nextX = (xs[i] * tiles - column) * size;
        const nextY = (ys[i] * tiles - tile.y) * size;
        path.curveTo(x, y, (x + nextX) / 2, (y + nextY) / 2);
        x = nextX;
        y = nextY;
      }
      path.curveTo(x, y, x, y);
    }
  }
  return path.path;
}
