// The streets that `--tiles` names. Each kind loads its own libraries, so a map without it pays nothing.

import { messageOf } from "./api.js";
import { el, toast } from "./dom.js";
import { LAND, streetRules } from "./street-rules.js";

/** @typedef {{tiles?: string | null, style?: string | null, pmtiles?: string | null, attribution?: string}} Config */

const PANE = "streets";

/** Runs a script, and gives the global that it defines. @param {string} file @param {string} name */
async function load(file, name) {
  await new Promise((onload, reject) => {
    const onerror = () => reject(new Error(`${file} did not load`));
    document.head.append(Object.assign(el("script", ""), { src: `vendor/${file}`, onload, onerror }));
  });
  return Reflect.get(globalThis, name);
}

/** Leaflet reads a credit as HTML. @param {string} text */
const escaped = (text) => (text ? new XMLSerializer().serializeToString(el("span", "", text)) : "");

/** The words of a credit that tiles bring along, which is HTML. @param {unknown} html */
const wordsOf = (html) => new DOMParser().parseFromString(String(html ?? ""), "text/html").body.textContent ?? "";

/** @param {unknown} error */
const complain = (error) => toast(`The streets cannot be shown: ${messageOf(error)}`);

/** @param {L.Map} map @param {string} address @param {string} credit */
async function addArchive(map, address, credit) {
  /** @type {typeof import("pmtiles")} */
  const pmtiles = await load("pmtiles.js", "pmtiles");
  // Relative, like the page's other addresses, so that it works under a proxy's prefix.
  const archive = new pmtiles.PMTiles(address.replace(/^\//, ""));
  const { tileType, minZoom, maxZoom, minLon, minLat, maxLon, maxLat } = await archive.getHeader();
  const metadata = /** @type {{attribution?: string}} */ (await archive.getMetadata());
  const bounds = L.latLngBounds([minLat, minLon], [maxLat, maxLon]);
  const options = { pane: PANE, bounds, attribution: escaped(credit || wordsOf(metadata.attribution)) };
  const { Mvt, Png, Jpeg, Webp, Avif } = pmtiles.TileType;
  if (tileType === Mvt) {
    const painter = await load("protomaps-leaflet.js", "protomapsL");
    // A vector tile is drawn twice as wide as a raster one, so it shows one zoom level later.
    const source = { url: archive, maxDataZoom: maxZoom, minZoom: minZoom + 1 };
    painter.leafletLayer({ ...options, ...source, ...streetRules(painter), backgroundColor: LAND }).addTo(map);
  } else if ([Png, Jpeg, Webp, Avif].includes(tileType)) {
    pmtiles.leafletRasterLayer(archive, { ...options, minZoom, maxNativeZoom: maxZoom }).addTo(map);
  } else {
    throw new Error("the file's tiles are neither images nor Mapbox vector tiles");
  }
}

/** @param {L.Map} map @param {string} style @param {string} credit */
async function addStyle(map, style, credit) {
  if (!document.createElement("canvas").getContext("webgl2")) {
    throw new Error("a style needs WebGL 2, which this browser lacks");
  }
  /** @type {typeof import("maplibre-gl")} */
  const maplibre = await import(new URL("vendor/maplibre-gl.js", location.href).href);
  maplibre.setWorkerUrl(new URL("vendor/maplibre-gl-worker.js", location.href).href);
  Reflect.set(globalThis, "maplibregl", maplibre);
  const { maplibreGL } = await load("leaflet-maplibre-gl.js", "MaplibreGLLeaflet");
  /** @type {import("maplibre-gl").Map} */
  const drawn = maplibreGL({ style, pane: PANE, attributionControl: false }).addTo(map).getMaplibreMap();
  drawn.once("error", ({ error }) => complain(error));
  drawn.once("load", () => {
    const credits = Object.keys(drawn.getStyle().sources).map((id) => wordsOf(drawn.getSource(id)?.attribution));
    for (const text of credit ? [credit] : credits) map.attributionControl.addAttribution(escaped(text));
  });
}

/** Draws them over the offline basemap, which still shows where they end or fail. @param {L.Map} map */
export async function addStreets(map) {
  map.createPane(PANE).style.zIndex = "250";
  try {
    /** @type {Config} */
    const { tiles, style, pmtiles, attribution = "" } = await (await fetch("config.json")).json();
    if (tiles) L.tileLayer(tiles, { pane: PANE, attribution: escaped(attribution) }).addTo(map);
    else if (style) await addStyle(map, style, attribution);
    else if (pmtiles) await addArchive(map, pmtiles, attribution);
  } catch (error) {
    complain(error);
  }
}
