// How vector tiles look. Each rule names its layer in the Protomaps schema and in that of OpenMapTiles.

/** @import { Feature, Filter } from "protomaps-leaflet" */

export const LAND = "#1e2b3b";
const WATER = "#0a1624";
const GREENS = ["park", "forest", "wood", "grass", "garden", "cemetery", "golf_course", "nature_reserve"];
/** The least first. A width is in pixels at zoom 14. */
const ROADS = [
  { kinds: ["path", "track", "service", "other"], colour: "#2b3a4d", width: 0.7, minzoom: 15 },
  { kinds: ["rail", "transit"], colour: "#3d4658", width: 0.6, minzoom: 11 },
  { kinds: ["minor_road", "minor"], colour: "#34465c", width: 1.4, minzoom: 12 },
  { kinds: ["major_road", "medium_road", "primary", "secondary", "tertiary"], colour: "#435973", width: 2.6 },
  { kinds: ["highway", "motorway", "trunk"], colour: "#566f8d", width: 3.4 },
];
const PLACES = [
  { kinds: ["country"], font: "600 13px sans-serif", maxzoom: 6 },
  { kinds: ["locality", "city", "town", "village"], font: "600 12px sans-serif", minzoom: 5 },
  { kinds: ["neighbourhood", "macrohood", "suburb", "quarter"], font: "11px sans-serif", minzoom: 12 },
];
const TEXT = { fill: "#b9c8db", stroke: LAND, width: 2 };

/** @param {string[]} kinds @returns {Filter} */
const isOneOf = (kinds) => (_, { props }) => kinds.includes(String(props.kind ?? props["pmap:kind"] ?? props.class));

/** The greater place has the lesser rank, and the first choice of room. @param {Feature["props"]} props */
const rankOf = (props) => Number(props.min_zoom ?? props["pmap:min_zoom"] ?? props.rank ?? 0);

/** @template T @param {string[]} layers @param {T} rule */
const inLayers = (layers, rule) => layers.map((dataLayer) => ({ dataLayer, ...rule }));

/** Labels are in the browser's own fonts. @param {typeof import("protomaps-leaflet")} painter */
export function streetRules(painter) {
  const { GeomType, LineLabelPlacement: { Center } } = painter;
  /** @param {string} fill */
  const area = (fill) => new painter.PolygonSymbolizer({ fill });
  /** @param {string} color @param {number} width */
  const line = (color, width) =>
    new painter.LineSymbolizer({ color, width: (zoom) => Math.max(0.6, width * 1.5 ** (zoom - 14)), lineCap: "round" });
  /** @param {number} type @returns {Filter} */
  const isA = (type) => (_, { geomType }) => geomType === type;
  const paintRules = [
    inLayers(["landuse", "landcover"], { symbolizer: area("#1d3339"), filter: isOneOf(GREENS) }),
    inLayers(["water"], { symbolizer: area(WATER), filter: isA(GeomType.Polygon) }),
    inLayers(["water", "waterway"], { symbolizer: line(WATER, 1.5), filter: isA(GeomType.Line) }),
    inLayers(["buildings", "building"], { symbolizer: area("#263548"), filter: isA(GeomType.Polygon), minzoom: 15 }),
    inLayers(["boundaries", "boundary"], { symbolizer: line("#34465c", 0.6) }),
    ...ROADS.map(({ kinds, colour, width, minzoom }) =>
      inLayers(["roads", "transportation"], { symbolizer: line(colour, width), filter: isOneOf(kinds), minzoom })),
  ];
  const labelRules = [
    ...PLACES.map(({ kinds, font, ...zooms }) => inLayers(["places", "place"], {
      symbolizer: new painter.CenteredTextSymbolizer({ ...TEXT, font }),
      filter: isOneOf(kinds),
      sort: (/** @type {Feature["props"]} */ a, /** @type {Feature["props"]} */ b) => rankOf(a) - rankOf(b),
      ...zooms,
    })),
    inLayers(["roads", "transportation_name"], {
      symbolizer: new painter.LineLabelSymbolizer({ ...TEXT, font: "11px sans-serif", position: Center }),
      minzoom: 15,
    }),
  ];
  return { paintRules: paintRules.flat(), labelRules: labelRules.flat() };
}
