import { Table } from "./api.js";
import { addBasemap } from "./basemap.js";
import { byId, field } from "./dom.js";
import { guardDoubleClicks } from "./double-click.js";
import { extentOf } from "./extent.js";
import { makeTable, signIn, WRONG_KEY } from "./gate.js";
import { nearLon } from "./geo.js";
import { forgetKey, takeLink, updateLink } from "./link.js";
import { goLive } from "./live.js";
import { addStreets } from "./streets.js";

/** Leaflet rounds each vertex to a whole pixel, which makes circles ragged. */
class SmoothMap extends L.Map {
  /** @param {L.LatLngExpression} at */
  latLngToLayerPoint(at) {
    return this.project(at).subtract(this.getPixelOrigin());
  }
}

/** @param {number[] | null} view */
function makeMap(view) {
  const [lat, lon, zoom] = view ?? [25, 0, 2];
  const map = new SmoothMap("map", {
    center: [lat, nearLon(lon, 0)],
    zoom: Math.round(zoom),
    minZoom: 2,
    maxZoom: 18,
    preferCanvas: true,
    worldCopyJump: true,
    zoomControl: false,
    doubleClickZoom: false,
  });
  map.attributionControl.setPrefix("Leaflet");
  L.control.scale({ position: "bottomright", imperial: false }).addTo(map);
  L.control.zoom({ position: "topright" }).addTo(map);
  return map;
}

/** @param {Table} table @param {L.Map} map */
async function fitToFeatures(table, map) {
  const bounds = await extentOf(table).catch(() => null);
  if (bounds) map.fitBounds(bounds, { maxZoom: 12, padding: [24, 24], animate: false });
}

/** @param {string | null} name */
function openTable(name) {
  updateLink({ table: name, view: null });
  location.reload();
}

/** @param {Table} table @param {string[]} names */
function showSession(table, names) {
  const picker = field("tables");
  picker.append(...[...new Set([...names, table.name])].map((name) => new Option(name, name)));
  picker.value = table.name;
  picker.onchange = () => openTable(picker.value);
  byId("new-table").onclick = () => makeTable(table.key, { title: "New table", cancel() {} }).then(openTable);
  byId("sign-out").onclick = () => {
    forgetKey();
    location.reload();
  };
  document.title = `${table.name} · fabriq live map`;
  byId("session").hidden = byId("side").hidden = false;
}

/** @param {string} key @param {string[]} names @param {string | undefined} wanted */
async function chooseTable(key, names, wanted = names[0]) {
  if (names.includes(wanted)) return wanted;
  if (!wanted) return makeTable(key, { title: "No tables yet", value: "places" });
  const cancel = names.length ? () => openTable(null) : undefined;
  return makeTable(key, { title: "No such table", value: wanted, cancel });
}

guardDoubleClicks();
const link = takeLink();
addEventListener("hashchange", () => location.reload());
const map = makeMap(link.view);
addBasemap(map);
addStreets(map);

const { key, tables } = await signIn(link.key);
const table = new Table(key, await chooseTable(key, tables, link.table));
updateLink({ table: table.name });
showSession(table, tables);
const center = map.getCenter();
map.invalidateSize({ pan: false }).setView(center, map.getZoom(), { animate: false });
if (!link.view) await fitToFeatures(table, map);
map.on("moveend", () => {
  const { lat, lng } = map.getCenter().wrap();
  updateLink({ view: `${lat.toFixed(5)},${lng.toFixed(5)},${map.getZoom()}` });
});

const failure = await goLive(table, map);
if (failure.code === "denied") {
  forgetKey();
  await signIn(null, WRONG_KEY);
  location.reload();
} else if (failure.code === "not_found") {
  openTable(await makeTable(key, { title: "This table is gone", value: table.name, cancel: () => openTable(null) }));
}
