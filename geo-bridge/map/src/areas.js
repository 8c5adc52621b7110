/** @import { Area } from "./types.js" */
import { clamp, nearLon, rounded, unwrap } from "./geo.js";
import { unrolled } from "./ring.js";

const EARTH_RADIUS = 6_371_008.8;
const RADIANS = Math.PI / 180;
const CIRCLE_STEPS = 96;
const CAP_STEPS = 12;
/** A corridor's band may be off by this share of its reach, which spares most vertices of a recorded route. */
const BAND_TOLERANCE = 0.02;
const LONGEST_EDGE = 170;

/** @param {number[]} bbox */
function boxRing([west, south, east, north]) {
  const right = west > east ? east + 360 : east;
  return [[west, south], [right, south], [right, north], [west, north]];
}

/**
 * Where a great circle leads.
 * @param {number[]} start
 * @param {number} metres
 * @param {number} bearing in radians, clockwise from north
 */
export function destination([lon, lat], metres, bearing) {
  const reach = Math.min(metres / EARTH_RADIUS, Math.PI);
  const [sinLat, cosLat] = [Math.sin(lat * RADIANS), Math.cos(lat * RADIANS)];
  const north = Math.sin(reach) * Math.cos(bearing);
  const east = Math.atan2(Math.sin(reach) * Math.sin(bearing), cosLat * Math.cos(reach) - sinLat * north);
  return [lon + east / RADIANS, Math.asin(clamp(sinLat * Math.cos(reach) + cosLat * north, -1, 1)) / RADIANS];
}

/** @param {number[]} circle */
function circleRings([lon, lat, metres]) {
  const edge = Array.from({ length: CIRCLE_STEPS + 1 }, (_, step) =>
    destination([lon, lat], metres, (2 * Math.PI * step) / CIRCLE_STEPS));
  const ring = unwrap(edge, false);
  const [first, last] = [ring[0][0], ring[CIRCLE_STEPS][0]];
  if (Math.abs(last - first) > 180) return [[...ring, [last, Math.sign(lat) * 90], [first, Math.sign(lat) * 90]]];
  const holdsBothPoles = metres / EARTH_RADIUS / RADIANS > 90 + Math.abs(lat);
  return holdsBothPoles ? [boxRing([first - 180, -90, first + 180, 90]), ring] : [ring];
}

/** An edge that is straight in degrees bends on the map, so long ones get more vertices. @param {number[][]} ring */
function bend(ring) {
  return ring.flatMap(([lon, lat], index) => {
    const [nextLon, nextLat] = ring[index + 1] ?? [lon, lat];
    const steps = Math.max(1, Math.ceil(Math.abs(nextLat - lat) / 2));
    return Array.from({ length: steps }, (_, step) => [
      lon + ((nextLon - lon) * step) / steps,
      lat + ((nextLat - lat) * step) / steps,
    ]);
  });
}

/** @param {number[][]} ring */
const middleOf = (ring) => L.bounds(ring.map(([lon, lat]) => L.point(lon, lat))).getCenter().x;

/** @param {number[][]} ring @param {number} lon */
function moveNear(ring, lon) {
  const middle = middleOf(ring);
  const shift = nearLon(middle, lon) - middle;
  return ring.map(([x, y]) => [x + shift, y]);
}

/** A corridor's lines, with no jump at 180. Other areas have none. @param {Area} area */
export function centreLines({ corridor }) {
  if (!corridor) return [];
  const { type, coordinates } = corridor.line;
  const lines = (type === "LineString" ? [coordinates] : coordinates).map((line) => bend(unwrap(line, false)));
  const home = middleOf(lines[0]);
  return lines.map((line) => moveNear(line, home));
}

/** All that is within reach of one edge, as a clockwise ring. @param {L.Point[]} edge @param {number} metres */
function capsule([from, to], metres) {
  return [to, from].flatMap(({ x, y }, end) => {
    const heading = Math.atan2((to.x - from.x) * Math.cos(y * RADIANS), to.y - from.y);
    return Array.from({ length: CAP_STEPS + 1 }, (_, step) =>
      destination([x, y], metres, heading + Math.PI * (end - 0.5 + step / CAP_STEPS)));
  });
}

/** @param {number[][]} line @param {number} metres */
function band(line, metres) {
  const tolerance = (BAND_TOLERANCE * metres) / EARTH_RADIUS / RADIANS;
  const points = L.LineUtil.simplify(line.map(([lon, lat]) => L.point(lon, lat)), tolerance);
  return points.slice(1).map((to, index) => [bend(capsule([points[index], to], metres))]);
}

/** The members of a watch that say where it is. @param {Area} watch @returns {Area} */
export const areaOf = ({ bbox, circle, polygons, corridor, edges }) => ({ bbox, circle, polygons, corridor, edges });

/** An area as polygons of rings of [lon, lat]. @param {Area} area @returns {number[][][][]} */
export function outline({ bbox, circle, polygons, corridor, edges }) {
  if (bbox) return [[boxRing(bbox)]];
  if (circle) return [circleRings(circle)];
  if (corridor) return centreLines({ corridor }).flatMap((line) => band(line, corridor.metres));
  if (!polygons) return [];
  const parts = polygons.type === "Polygon" ? [polygons.coordinates] : polygons.coordinates;
  const home = middleOf(unrolled(parts[0][0], edges));
  return parts.map((rings) => {
    const [outer, ...holes] = rings.map((ring) => bend(unrolled(ring, edges)));
    const middle = nearLon(middleOf(outer), home);
    return [outer, ...holes].map((ring) => moveNear(ring, middle));
  });
}

/** @param {number[][][][]} parts @param {number} [shift] degrees east */
export const toLatLngs = (parts, shift = 0) =>
  parts.map((rings) => rings.map((ring) => ring.map(([lon, lat]) => L.latLng(lat, lon + shift))));

/**
 * A drawn polygon. To cross 180 its longitudes go on past it, and a long edge is split so that it has one reading.
 * @param {L.LatLng[]} corners
 * @returns {Area}
 */
export function polygonArea(corners) {
  const drawn = corners.flatMap((from, index) => {
    const to = corners[(index + 1) % corners.length];
    const steps = Math.floor(Math.abs(to.lng - from.lng) / LONGEST_EDGE) + 1;
    return Array.from({ length: steps }, (_, step) => step / steps).map((share) =>
      [from.lng + (to.lng - from.lng) * share, from.lat + (to.lat - from.lat) * share]);
  });
  const ring = moveNear(drawn, 0).map(rounded);
  return { polygons: { type: "Polygon", coordinates: [[...ring, ring[0]]] } };
}
