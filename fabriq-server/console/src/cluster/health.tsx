// The cluster's state, which every page shows in the header and, when something is wrong, in a banner.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { explain } from "../api/errors";
import { read } from "../api/request";
import type { Cluster, Group } from "../api/types";
import { clock, plural } from "../format";
import { isLost, type Reading, useReading } from "../live/reading";
import { Badge, type Tone } from "../widgets";

export const Health = createContext<Reading<Cluster>>({ isFresh: false });

export const useClusterReading = () => useReading("cluster", async (signal) => {
  const cluster = await read<Cluster>("cluster", signal);
  cluster.nodes.sort((a, b) => a.address.localeCompare(b.address, "en", { numeric: true }));
  return cluster;
});

function hasMajority({ nodes, shards, catalog }: Cluster) {
  const up = new Set(nodes.filter((node) => node.alive).map((node) => node.id));
  const isQuorate = ({ voters }: Group) => voters.filter((id) => up.has(id)).length * 2 > voters.length;
  return [...shards, catalog].every(isQuorate);
}

/** Whether the cluster has been seen, after `time` and lately, with a majority and a leader for everything. */
export function useServesSince(time: number) {
  const { value: cluster, at = 0, isFresh } = useContext(Health);
  if (!cluster || !isFresh || at <= time) return false;
  return hasMajority(cluster) && [...cluster.shards, cluster.catalog].every((group) => group.leader);
}

interface Verdict {
  tone: Tone;
  label: string;
  meaning?: string;
  details?: string[];
}

function judge(reading: Reading<Cluster>): Verdict | undefined {
  const { value: cluster, at, error } = reading;
  if (isLost(reading)) {
    const cause = error ? explain(error) : "This node does not answer.";
    const since = at ? ` The cluster's state was last read at ${clock(at)}.` : "";
    const addresses = cluster?.nodes.map((node) => node.address) ?? [];
    const details = addresses.length > 1 ? [`Every node has a console: ${addresses.join(", ")}`] : [];
    return { tone: "bad", label: "No answer", meaning: `${cause}${since} The console keeps trying.`, details };
  }
  if (!cluster) return undefined;
  if (!hasMajority(cluster)) {
    const meaning = "Too many nodes are down, or cut off from this one. Bring them back.";
    return { tone: "bad", label: "No majority", meaning, details: cluster.problems };
  }
  if (!cluster.healthy || cluster.problems.length) {
    const meaning = "The cluster needs attention, but every shard still has a majority.";
    return { tone: "warn", label: "Degraded", meaning, details: cluster.problems };
  }
  return { tone: "good", label: `${plural(cluster.nodes.length, "node")} healthy` };
}

export function HealthBadge() {
  const verdict = judge(useContext(Health));
  return verdict ? <Badge tone={verdict.tone}>{verdict.label}</Badge> : null;
}

export function Trouble() {
  const verdict = judge(useContext(Health));
  if (!verdict?.meaning) return null;
  return (
    <div class={`notice ${verdict.tone}`}>
      <b>{verdict.meaning}</b>
      <ul>{verdict.details?.map((detail) => <li>{detail}</li>)}</ul>
    </div>
  );
}
