/**
 * @typedef {Record<string, unknown>} Properties
 * @typedef {{type: "Point", coordinates: number[]}} Point
 * @typedef {{type: "Feature", geometry: Point, properties: Properties | null, time?: string}} FeatureInput
 * @typedef {{id: string, version: number, state: "clean" | "dirty", expires_at?: string}} Stored
 * @typedef {FeatureInput & Stored} Feature
 * @typedef {{id: string, version: number, geometry: null}} Superseded A write's reply when it has changed again.
 * @typedef {Feature | Superseded} Written
 * @typedef {{geometry: Point | null, written_at: string, ended?: "deleted" | "expired"}} Remembered
 * @typedef {Omit<Feature, "geometry"> & Remembered} Step One write in a feature's history.
 * @typedef {GeoJSON.Polygon | GeoJSON.MultiPolygon} Polygons
 * @typedef {{line: GeoJSON.LineString | GeoJSON.MultiLineString, metres: number}} Corridor
 * @typedef {{bbox?: number[], circle?: number[], polygons?: Polygons, corridor?: Corridor, edges?: "shortest"}} Area
 * @typedef {{table: string, metres: number, pair_by?: string}} Near
 * @typedef {{events?: string[], filter?: Properties, margin?: number, dwell?: number, silence?: number}} Rules
 * @typedef {{name: string, queue: string, near?: Near, properties?: Properties, expires_at?: string}} Named
 * @typedef {Area & Rules & Named} Watch
 * @typedef {"enter" | "update" | "exit" | "dwell" | "silent"} WatchEvent
 * @typedef {{watch: string, event: WatchEvent, reason: string, other?: string}} Crossing
 * @typedef {{id: string, fences?: Crossing[]}} Crossings
 * @typedef {{id: string, version: number, feature: Feature | null, fences?: Crossing[]}} Change
 * @typedef {{code: string, message: string, outcome_unknown?: boolean}} Failure
 * @typedef {"connecting" | "live" | "offline" | "too_large" | "invalid" | "closed"} FeedState
 */

export {};
