/**
 * @typedef {Record<string, unknown>} Properties
 * @typedef {{type: "Point", coordinates: number[]}} Point
 * @typedef {{type: "Feature", geometry: Point, properties: Properties | null, time?: string}} FeatureInput
 * @typedef {{id: string, version: number, state: "clean" | "dirty", expires_at?: string}} Stored
 * @typedef {FeatureInput & Stored} Feature
 * @typedef {{id: string, version: number, geometry: null}} Superseded A write's reply when it has changed again.
 * @typedef {Feature | Superseded} Written
 * @typedef {GeoJSON.Polygon | GeoJSON.MultiPolygon} Polygons
 * @typedef {{bbox?: number[], circle?: number[], polygons?: Polygons, edges?: "shortest"}} Area
 * @typedef {Area & {name: string, queue: string}} Watch
 * @typedef {{watch: string, event: "enter" | "exit", reason: string}} Crossing
 * @typedef {{id: string, version: number, feature: Feature | null, fences?: Crossing[]}} Change
 * @typedef {{code: string, message: string, outcome_unknown?: boolean}} Failure
 * @typedef {"connecting" | "live" | "offline" | "too_large" | "invalid" | "closed"} FeedState
 */

export {};
