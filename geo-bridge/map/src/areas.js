/** @import { Area } from "./types.js" */
import { clamp, nearLon, unwrap } from "./geo.js";

const EARTH_RADIUS = 6_371_008.8;
const RADIANS = Math.PI / 180;
const CIRCLE_STEPS = 96;

/** @param {number[]} bbox */
function boxRing([west, south, east, north]) {
  const right = west > east ? east + 360 : east;
  return [[west, south], [right, south], [right, north], [west, north]];
}

/** @param {number[]} circle */
function circleRings([lon, lat, metres]) {
  const reach = Math.min(metres / EARTH_RADIUS, Math.PI);
  const [sinLat, cosLat] = [Math.sin(lat * RADIANS), Math.cos(lat * RADIANS)];
  const edge = Array.from({ length: CIRCLE_STEPS + 1 }, (_, step) => {
    const bearing = (2 * Math.PI * step) / CIRCLE_STEPS;
    const north = Math.sin(reach) * Math.cos(bearing);
    const east = Math.atan2(Math.sin(reach) * Math.sin(bearing), cosLat * Math.cos(reach) - sinLat * north);
    return [lon + east / RADIANS, Math.asin(clamp(sinLat * Math.cos(reach) + cosLat * north, -1, 1)) / RADIANS];
  });
  const ring = unwrap(edge, false);
  const [first, last] = [ring[0][0], ring[CIRCLE_STEPS][0]];
  if (Math.abs(last - first) > 180) return [[...ring, [last, Math.sign(lat) * 90], [first, Math.sign(lat) * 90]]];
  const holdsBothPoles = reach / RADIANS > 90 + Math.abs(lat);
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

/** An area as polygons of rings of [lon, lat]. @param {Area} area @returns {number[][][][]} */
export function outline({ bbox, circle, polygons }) {
  if (bbox) return [[boxRing(bbox)]];
  if (circle) return [circleRings(circle)];
  if (!polygons) return [];
  const parts = polygons.type === "Polygon" ? [polygons.coordinates] : polygons.coordinates;
  return parts.map((rings) => {
    const lon = rings[0][0][0];
    const shift = nearLon(lon, parts[0][0][0][0]) - lon;
    return rings.map((ring) => bend(ring).map(([x, y]) => [x + shift, y]));
  });
}

/** @param {number[][][][]} parts @param {number} [shift] degrees east */
export const toLatLngs = (parts, shift = 0) =>
  parts.map((rings) => rings.map((ring) => ring.map(([lon, lat]) => L.latLng(lat, lon + shift))));

/** A drawn polygon, cut at 180 as GeoJSON asks. @param {L.LatLng[]} corners @returns {Area} */
export function polygonArea(corners) {
  const bounds = L.latLngBounds(corners);
  const world = L.bounds([-180, -90], [180, 90]);
  const parts = [];
  for (let shift = 360 * Math.round(bounds.getWest() / 360); shift - 180 < bounds.getEast(); shift += 360) {
    const ring = L.PolyUtil.clipPolygon(corners.map((at) => L.point(at.lng - shift, at.lat)), world);
    if (ring.length >= 3) parts.push([[...ring, ring[0]].map(({ x, y }) => [x, y])]);
  }
  if (parts.length === 1) return { polygons: { type: "Polygon", coordinates: parts[0] } };
  return { polygons: { type: "MultiPolygon", coordinates: parts } };
}
