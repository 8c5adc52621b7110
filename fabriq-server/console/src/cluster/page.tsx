// The ring, the nodes, and how far pops travel.

import { useContext } from "preact/hooks";
import type { Member } from "../api/types";
import { bytes, plural, whole } from "../format";
import { Live } from "../live/live";
import { Badge, type Column, Empty, Heading, PageHeading, Table } from "../widgets";
import { Health } from "./health";
import { colourOf, describe, Ring } from "./ring";

const HOPS_TITLE = "Hops to find a message";
const HOPS = [
  "on the consumer's own node",
  "on the first node asked",
  "on the node with the queue's list",
  "on a node from that list",
];

const NodeName = ({ node, index }: { node: Member; index: number }) => (
  <div class="node">
    <svg class="mark" viewBox="-10 -10 20 20">
      {node.alive ? <circle r={10} fill={colourOf(index)} /> : <circle r={9.5} class="lost" />}
      <text>{index + 1}</text>
    </svg>
    <div class="name">{node.address}<small class="muted">{node.id}</small></div>
  </div>
);

const NodeState = ({ node }: { node: Member }) => (
  <div class="tagged">
    {node.alive ? <Badge tone="good">up</Badge> : <Badge tone="bad">down</Badge>}
    {node.leaving && <Badge tone="warn">leaving</Badge>}
    {node.disk_full && <Badge tone="bad">disk full</Badge>}
    {node.disk_stalled && <Badge tone="bad">disk stalled</Badge>}
  </div>
);

const freeDiskOf = ({ disk_free_bytes }: Member) => (disk_free_bytes === null ? "–" : bytes(disk_free_bytes));

const columnsOf = (nodes: Member[]): Column<Member>[] => [
  { title: "Node", cell: (node) => <NodeName node={node} index={nodes.indexOf(node)} /> },
  { title: "State", cell: (node) => <NodeState node={node} /> },
  { title: "Zone", look: "wide", cell: (node) => node.zone ?? "–" },
  { title: "Leads", look: "number", cell: (node) => whole(node.leaders) },
  { title: "Copies", look: "number medium", cell: (node) => whole(node.replicas) },
  { title: "Disk free", look: "number medium", cell: freeDiskOf },
  { title: "Version", look: "number wide", cell: (node) => node.version ?? "–" },
];

function Hops({ counts }: { counts: number[] }) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  if (!total) {
    return <><Heading title={HOPS_TITLE} /><Empty title="No pops yet">Each node counts them from its start.</Empty></>;
  }
  const mean = counts.reduce((sum, count, hops) => sum + count * hops, 0) / total;
  return (
    <>
      <Heading title={HOPS_TITLE}>
        <p class="muted summary">{mean.toFixed(2)} on average, over {plural(total, "lease")} since the nodes started</p>
      </Heading>
      <div class="hops">
        {counts.map((count, hops) => (
          <>
            <div>{plural(hops, "hop")}<small class="muted medium">{HOPS[hops]}</small></div>
            <progress max={total} value={count} aria-label={plural(hops, "hop")} />
            <div class="number">{((count / total) * 100).toFixed(1)}%<small class="muted">{whole(count)}</small></div>
          </>
        ))}
      </div>
    </>
  );
}

export function ClusterPage() {
  const reading = useContext(Health);
  return (
    <>
      <PageHeading title="Cluster"><p class="muted summary">{reading.value?.cluster}</p></PageHeading>
      <Live reading={reading}>
        {(cluster) => (
          <div class="split ring-first">
            <section class="card">
              <Heading title="Ring" />
              <Ring cluster={cluster} />
              <p class="muted footer">
                Each wedge is a shard: its leader outside, its other copies inside. Red is down or missing.
              </p>
            </section>
            <div class="stack">
              <section id="nodes" class="card scrolls">
                <Table columns={columnsOf(cluster.nodes)} rows={cluster.nodes} identify={(node) => node.id} />
                <p class="muted footer">Catalog: {describe(cluster, cluster.catalog)}.</p>
              </section>
              <section id="hops" class="card"><Hops counts={cluster.pops_by_hops} /></section>
            </div>
          </div>
        )}
      </Live>
    </>
  );
}
