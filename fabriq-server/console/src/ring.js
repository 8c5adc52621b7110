// The hash ring: a wedge for each shard, with its leader outermost and its other copies inside.

import { svg } from "./dom.js";
import { plural } from "./format.js";

/** @import {Cluster, Group} from "./types.js" */

const LEADER_BAND = [78, 99];
const COPY_BAND_WIDTH = 8;
/** With more shards than this, a wedge is too narrow for its leader's number. */
const NUMBERED_MAX = 48;

/** Red is kept for faults. With more nodes than colours, their numbers tell them apart. */
const COLOURS = ["#4fd8ff", "#a99bff", "#5ee6a8", "#ffc15c", "#f0a3e8", "#c9e265", "#6f9fff", "#c9d3e0"];

/** @param {number} index */
export const colourOf = (index) => COLOURS[Math.max(index, 0) % COLOURS.length];

/** Clockwise from the top. @param {number} turn @param {number} radius */
const at = (turn, radius) =>
  [Math.sin(turn * 2 * Math.PI), -Math.cos(turn * 2 * Math.PI)].map((part) => (part * radius).toFixed(2));

/** @param {number} shard @param {number} shards @param {number[]} band Its inner and outer radius. */
function wedge(shard, shards, [inner, outer]) {
  const gap = Math.min(0.0016, 0.1 / shards);
  const [from, to] = [shard / shards + gap, (shard + 1) / shards - gap];
  const large = Number(to - from > 0.5);
  return `M${at(from, outer)}A${outer},${outer} 0 ${large} 1 ${at(to, outer)}`
    + `L${at(to, inner)}A${inner},${inner} 0 ${large} 0 ${at(from, inner)}Z`;
}

/** @param {Cluster} cluster @param {Group} group */
export function describe({ nodes }, { leader, term, voters, learners }) {
  const numbers = (/** @type {string[]} */ ids) =>
    nodes.flatMap((node, index) => (ids.includes(node.id) ? [index + 1] : [])).join(", ");
  const led = leader ? `led by node ${numbers([leader])}` : "no leader";
  const learning = learners.length ? `, and without a vote on ${numbers(learners)}` : "";
  return `${led} in term ${term}; copies on ${numbers(voters)}${learning}`;
}

/** @param {Cluster} cluster @param {Group} group @param {number} shard */
function drawShard(cluster, group, shard) {
  const { nodes, shards: { length: shards } } = cluster;
  const indexOf = (/** @type {string | null} */ id) => nodes.findIndex((node) => node.id === id);
  const piece = (/** @type {string | null} */ id, /** @type {number[]} */ band, /** @type {string} */ role) => {
    const index = indexOf(id);
    const look = nodes[index]?.alive ? role : `${role} lost`;
    return svg("path", { class: look, fill: colourOf(index), d: wedge(shard, shards, band) });
  };
  const others = [...group.voters, ...group.learners].filter((id) => id !== group.leader);
  const width = Math.min(COPY_BAND_WIDTH, 30 / others.length);
  const copies = others.map((id, depth) => {
    const outer = LEADER_BAND[0] - 2 - depth * (width + 1.5);
    return piece(id, [outer - width, outer], group.learners.includes(id) ? "learner" : "copy");
  });
  const [x, y] = at((shard + 0.5) / shards, (LEADER_BAND[0] + LEADER_BAND[1]) / 2);
  const isLed = nodes[indexOf(group.leader)]?.alive;
  return svg("g", {},
    svg("title", {}, `Shard ${shard}: ${describe(cluster, group)}`),
    piece(group.leader, LEADER_BAND, "leader"),
    ...copies,
    shards <= NUMBERED_MAX && isLed && svg("text", { x, y }, String(indexOf(group.leader) + 1)));
}

/** @param {Cluster} cluster */
export function ring(cluster) {
  const [shards, copies] = [plural(cluster.shards.length, "shard"), plural(cluster.copies, "copy", "copies")];
  return svg("svg", { class: "ring", viewBox: "-100 -100 200 200", role: "img", "aria-label": `${shards}, ${copies}` },
    ...cluster.shards.map((group, shard) => drawShard(cluster, group, shard)),
    svg("text", { class: "title", y: -5 }, shards),
    svg("text", { class: "subtitle", y: 9 }, `${copies} of each`));
}
