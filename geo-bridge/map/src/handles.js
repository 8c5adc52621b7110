// The points by which an area is reshaped, and what moving each makes of it.

/** @import { Area } from "./types.js" */
import { destination, outline } from "./areas.js";
import { nearLon, rounded, toBbox } from "./geo.js";

/**
 * @typedef {object} Handle
 * @property {"corner" | "centre" | "radius"} role
 * @property {number[]} at
 * @property {(to: number[]) => Area} moved Its longitude goes on from that of `at`, also past 180.
 */

/** @param {number[]} bbox @returns {Handle[]} */
function boxHandles([west, south, east, north]) {
  const lons = [west, west > east ? east + 360 : east];
  const lats = [south, north];
  return [[0, 0], [0, 1], [1, 0], [1, 1]].map(([x, y]) => ({
    role: "corner",
    at: [lons[x], lats[y]],
    moved(to) {
      const [lon, lat] = rounded(to);
      const bbox = toBbox(L.latLngBounds([lat, lon], [lats[1 - y], lons[1 - x]]));
      // Going past 180 and back leaves noise in the last digits.
      return { bbox: bbox.map((degrees) => Number(degrees.toFixed(12))) };
    },
  }));
}

/** @param {number[]} circle @returns {Handle[]} */
function circleHandles([lon, lat, metres]) {
  /** @param {number[]} to */
  const metresTo = (to) => Math.max(1, Math.round(L.latLng(lat, lon).distanceTo([to[1], to[0]])));
  return [
    { role: "centre", at: [lon, lat], moved: ([x, y]) => ({ circle: [...rounded([nearLon(x, 0), y]), metres] }) },
    {
      role: "radius",
      at: destination([lon, lat], metres, Math.PI / 2),
      moved: (to) => ({ circle: [lon, lat, metresTo(to)] }),
    },
  ];
}

/**
 * @param {any[]} list Positions, or lists of them to any depth.
 * @param {boolean} closed Whether the last position of each list repeats the first.
 * @param {(list: any[]) => Area} rebuild
 * @returns {Handle[]}
 */
function cornerHandles(list, closed, rebuild) {
  if (Array.isArray(list[0][0])) {
    return list.flatMap((part, index) => cornerHandles(part, closed, (made) => rebuild(list.with(index, made))));
  }
  const last = list.length - 1;
  const repeats = closed && list[0][0] === list[last][0] && list[0][1] === list[last][1];
  return (repeats ? list.slice(0, last) : list).map((at, index) => ({
    role: "corner",
    at,
    moved(to) {
      const moved = list.with(index, rounded(to));
      return rebuild(repeats ? moved.with(last, moved[0]) : moved);
    },
  }));
}

/** @param {Area} area @returns {Handle[]} */
export function handlesOf(area) {
  const { bbox, circle, polygons, corridor, edges } = area;
  if (bbox) return boxHandles(bbox);
  if (circle) return circleHandles(circle);
  if (corridor) {
    return cornerHandles(corridor.line.coordinates, false, (coordinates) =>
      ({ corridor: { ...corridor, line: { ...corridor.line, coordinates } } }));
  }
  if (!polygons) return [];
  // A new watch cannot have the shortest edges, so such a polygon is spelt out as it is drawn.
  if (edges) return handlesOf({ polygons: { type: "MultiPolygon", coordinates: outline(area) } });
  return cornerHandles(polygons.coordinates, true, (coordinates) => ({ polygons: { ...polygons, coordinates } }));
}
