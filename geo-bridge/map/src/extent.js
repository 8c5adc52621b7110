/** @import { Table } from "./api.js" */
import { nearLon, toBbox } from "./geo.js";

const SAMPLE = 1000;
const PROBE = 20;
const CLOSE_ENOUGH_DEGREES = 0.002;
const CLOSE_ENOUGH_SHARE = 0.02;

/**
 * A box round all of a table's features, or null if it has none. A query gives features by cell, so the first page of
 * a large table is one corner of it. Each side of that page's box is then moved out by bisection.
 * @param {Table} table
 */
export async function extentOf(table) {
  const { features, more } = await table.sample([-180, -90, 180, 90], SAMPLE);
  if (!features.length) return null;
  const [home] = features[0].geometry.coordinates;
  const places = features.map(({ geometry: { coordinates: [lon, lat] } }) => L.latLng(lat, nearLon(lon, home)));
  const bounds = L.latLngBounds(places);
  if (!more) return bounds;
  const world = [home - 180, -90, home + 180, 90];
  const sides = () => [bounds.getWest(), bounds.getSouth(), bounds.getEast(), bounds.getNorth()];
  await Promise.all(world.map(async (limit, side) => {
    const opposite = (side + 2) % 4;
    for (let reached = sides()[side]; ;) {
      const span = Math.abs(reached - sides()[opposite]);
      if (Math.abs(limit - reached) < Math.max(CLOSE_ENOUGH_DEGREES, span * CLOSE_ENOUGH_SHARE)) break;
      const middle = (reached + limit) / 2;
      const [west, south, east, north] = world.with(side, limit).with(opposite, middle);
      const found = await table.sample(toBbox(L.latLngBounds([south, west], [north, east])), PROBE);
      for (const { geometry: { coordinates: [lon, lat] } } of found.features) {
        bounds.extend([lat, nearLon(lon, (west + east) / 2)]);
      }
      if (found.features.length) reached = middle;
      else limit = middle;
    }
  }));
  return bounds;
}
