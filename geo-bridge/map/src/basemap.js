/** @import { Atlas } from "./atlas.js" */
import { atlasFor, trace } from "./atlas.js";
import { unitX, unitY } from "./geo.js";

const SIZE = 256;
const GRID_STEPS = [30, 10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005];
/** Widths in pixels of the bands that lighten the sea towards the coast. */
const SHALLOWS = [36, 22, 12, 5];

/** @param {CanvasRenderingContext2D} pen @param {L.Coords} tile */
function drawGraticule(pen, tile) {
  const tiles = 2 ** tile.z;
  const step = GRID_STEPS.findLast((degrees) => (degrees / 360) * tiles * SIZE >= 80) ?? GRID_STEPS[0];
  const corner = (/** @type {number} */ offset) =>
    L.CRS.EPSG3857.pointToLatLng(L.point((tile.x + offset) * SIZE, (tile.y + offset) * SIZE), tile.z);
  const [northWest, southEast] = [corner(0), corner(1)];
  pen.fillStyle = "#9cc4ff12";
  for (let i = Math.floor(northWest.lng / step); i * step <= southEast.lng; i++) {
    pen.fillRect(Math.floor((unitX(i * step) * tiles - tile.x) * SIZE), 0, 1, SIZE);
  }
  for (let i = Math.ceil(southEast.lat / step); i * step <= northWest.lat; i++) {
    pen.fillRect(0, Math.floor((unitY(i * step) * tiles - tile.y) * SIZE), SIZE, 1);
  }
}

/** @param {CanvasRenderingContext2D} pen @param {L.Coords} tile @param {Atlas} atlas */
function drawTile(pen, tile, atlas) {
  const land = trace(atlas.land, tile, SIZE);
  pen.fillStyle = "#0a1624";
  pen.fillRect(0, 0, SIZE, SIZE);
  pen.lineJoin = pen.lineCap = "round";
  pen.strokeStyle = "#3f9be00d";
  for (const width of tile.z >= 8 ? SHALLOWS : []) {
    pen.lineWidth = width;
    pen.stroke(land);
  }
  pen.fillStyle = "#1e2b3b";
  pen.fill(land, "evenodd");
  pen.lineWidth = 1;
  pen.strokeStyle = "#34465c";
  pen.stroke(trace(atlas.borders, tile, SIZE));
  pen.strokeStyle = tile.z >= 8 ? "#4b7295" : "#36516d";
  pen.stroke(land);
  drawGraticule(pen, tile);
}

class OfflineLayer extends L.GridLayer {
  /** @param {L.Coords} tile @param {L.DoneCallback} done */
  createTile(tile, done) {
    const canvas = document.createElement("canvas");
    canvas.width = canvas.height = Math.round(SIZE * Math.min(devicePixelRatio, 2));
    atlasFor(tile.z).then((atlas) => {
      const pen = canvas.getContext("2d");
      if (pen && canvas.isConnected) {
        pen.scale(canvas.width / SIZE, canvas.width / SIZE);
        drawTile(pen, tile, atlas);
      }
      done(undefined, canvas);
    }, done);
    return canvas;
  }
}

/** Draws the countries, which need no other host. @param {L.Map} map */
export function addBasemap(map) {
  new OfflineLayer({ attribution: "Natural Earth", updateWhenZooming: false }).addTo(map);
}
