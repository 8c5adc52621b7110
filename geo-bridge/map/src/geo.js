/** @import { Feature, Point } from "./types.js" */

const MAX_LATITUDE = 85.0511287798;

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** The copy of a longitude that is nearest to another. @param {number} lon @param {number} to */
export const nearLon = (lon, to) => lon - 360 * Math.round((lon - to) / 360);

/** Web Mercator, with the world as the unit square. @param {number} lon */
export const unitX = (lon) => lon / 360 + 0.5;

/** @param {number} lat */
export function unitY(lat) {
  return 0.5 - Math.atanh(Math.sin((clamp(lat, -MAX_LATITUDE, MAX_LATITUDE) * Math.PI) / 180)) / (2 * Math.PI);
}

/** @param {number[]} position */
export const rounded = ([lon, lat]) => [lon, clamp(lat, -90, 90)].map((value) => Number(value.toFixed(7)));

/** @param {L.LatLng} at */
export const lonLat = (at) => rounded([nearLon(at.lng, 0), at.lat]);

/** @param {L.LatLng} at @returns {Point} */
export const pointAt = (at) => ({ type: "Point", coordinates: lonLat(at) });

/** Where a feature is in the copy of the world that the map shows. @param {Feature} feature @param {L.Map} map */
export function placeOn({ geometry: { coordinates } }, map) {
  return L.latLng(coordinates[1], nearLon(coordinates[0], map.getCenter().lng));
}

/** Leaflet's unbounded longitudes as [W, S, E, N], where W > E crosses 180. @param {L.LatLngBounds} bounds */
export function toBbox(bounds) {
  const south = bounds.getSouth() <= -MAX_LATITUDE ? -90 : Math.min(bounds.getSouth(), 90);
  const north = bounds.getNorth() >= MAX_LATITUDE ? 90 : Math.max(bounds.getNorth(), -90);
  if (bounds.getEast() - bounds.getWest() >= 360) return [-180, south, 180, north];
  return [nearLon(bounds.getWest(), 0), south, -nearLon(-bounds.getEast(), 0), north];
}

/**
 * Removes a line's jumps at 180. A ring that goes round a pole is closed over that pole.
 * @param {number[][]} line
 * @param {boolean} ring
 */
export function unwrap(line, ring) {
  let last = line[0][0];
  const points = line.map(([lon, lat]) => [(last = nearLon(lon, last)), lat]);
  const [first, lat] = points[0];
  if (ring && Math.abs(last - first) > 180) {
    const pole = lat < 0 ? -90 : 90;
    points.push([last, lat], [last, pole], [last, pole], [first, pole], [first, pole], [first, lat]);
  }
  return points;
}
