// The hash ring: a wedge for each shard, with its leader outermost and its other copies inside.

import type { Cluster, Group } from "../api/types";
import { plural } from "../format";

/** An inner and an outer radius. */
type Band = [number, number];

const LEADER_BAND: Band = [78, 99];
const COPY_BAND_WIDTH = 8;
/** With more shards than this, a wedge is too narrow for its leader's number. */
const NUMBERED_MAX = 48;

/** Red is kept for faults. With more nodes than colours, their numbers tell them apart. */
const COLOURS = ["#4fd8ff", "#a99bff", "#5ee6a8", "#ffc15c", "#f0a3e8", "#c9e265", "#6f9fff", "#c9d3e0"];

export const colourOf = (index: number) => COLOURS[Math.max(index, 0) % COLOURS.length];

/** Clockwise from the top. */
const at = (turn: number, radius: number) =>
  [Math.sin(turn * 2 * Math.PI), -Math.cos(turn * 2 * Math.PI)].map((part) => (part * radius).toFixed(2));

function wedge(shard: number, shards: number, [inner, outer]: Band) {
  const gap = Math.min(0.0016, 0.1 / shards);
  const from = shard / shards + gap;
  const to = (shard + 1) / shards - gap;
  const large = Number(to - from > 0.5);
  return `M${at(from, outer)}A${outer},${outer} 0 ${large} 1 ${at(to, outer)}`
    + `L${at(to, inner)}A${inner},${inner} 0 ${large} 0 ${at(from, inner)}Z`;
}

export function describe({ nodes }: Cluster, { leader, term, voters, learners }: Group) {
  const numbers = (ids: string[]) => nodes.flatMap(({ id }, index) => (ids.includes(id) ? [index + 1] : [])).join(", ");
  const led = leader ? `led by node ${numbers([leader])}` : "no leader";
  const learning = learners.length ? `, and without a vote on ${numbers(learners)}` : "";
  return `${led} in term ${term}; copies on ${numbers(voters)}${learning}`;
}

function Shard({ cluster, shard }: { cluster: Cluster; shard: number }) {
  const { nodes, shards } = cluster;
  const group = shards[shard];
  const indexOf = (id: string | null) => nodes.findIndex((node) => node.id === id);
  function piece(id: string | null, band: Band, role: string) {
    const look = nodes[indexOf(id)]?.alive ? role : `${role} lost`;
    return <path class={look} fill={colourOf(indexOf(id))} d={wedge(shard, shards.length, band)} />;
  }
  const others = [...group.voters, ...group.learners].filter((id) => id !== group.leader);
  const width = Math.min(COPY_BAND_WIDTH, 30 / others.length);
  const [x, y] = at((shard + 0.5) / shards.length, (LEADER_BAND[0] + LEADER_BAND[1]) / 2);
  const leader = indexOf(group.leader);
  return (
    <g>
      <title>Shard {shard}: {describe(cluster, group)}</title>
      {piece(group.leader, LEADER_BAND, "leader")}
      {others.map((id, depth) => {
        const outer = LEADER_BAND[0] - 2 - depth * (width + 1.5);
        return piece(id, [outer - width, outer], group.learners.includes(id) ? "learner" : "copy");
      })}
      {shards.length <= NUMBERED_MAX && nodes[leader]?.alive && <text x={x} y={y}>{leader + 1}</text>}
    </g>
  );
}

export function Ring({ cluster }: { cluster: Cluster }) {
  const shards = plural(cluster.shards.length, "shard");
  const copies = plural(cluster.copies, "copy", "copies");
  return (
    <svg class="ring" viewBox="-100 -100 200 200" role="img" aria-label={`${shards}, ${copies}`}>
      {cluster.shards.map((_, shard) => <Shard cluster={cluster} shard={shard} />)}
      <text class="title" y={-5}>{shards}</text>
      <text class="subtitle" y={9}>{copies} of each</text>
    </svg>
  );
}
