// The ring, the nodes, and how far pops travel.

import { el, patch, svg } from "./dom.js";
import { bytes, plural, whole } from "./format.js";
import { followCluster } from "./health.js";
import { colourOf, describe, ring } from "./ring.js";
import { badge, empty, heading, table } from "./widgets.js";

/** @import {Cluster, Member} from "./types.js" */

/** @type {[string, string][]} */
const COLUMNS = [
  ["Node", ""], ["State", ""], ["Zone", "wide"], ["Leads", "number"], ["Copies", "number medium"],
  ["Disk free", "number medium"], ["Version", "number wide"],
];
const HOPS = [
  "on the consumer's own node",
  "on the first node asked",
  "on the node with the queue's list",
  "on a node from that list",
];

/** @param {Member} node @param {number} index */
function row(node, index) {
  const mark = svg("svg", { class: "mark", viewBox: "-10 -10 20 20" },
    svg("circle", node.alive ? { r: 10, fill: colourOf(index) } : { r: 9.5, class: "lost" }),
    svg("text", {}, String(index + 1)));
  return [
    el("div", "node", mark, el("div", "name", node.address, el("small", "muted", node.id))),
    el("div", "tagged", node.alive ? badge("good", "up") : badge("bad", "down"),
      node.leaving && badge("warn", "leaving"), node.disk_full && badge("bad", "disk full")),
    node.zone ?? "–",
    whole(node.leaders),
    whole(node.replicas),
    node.disk_free_bytes === null ? "–" : bytes(node.disk_free_bytes),
    node.version ?? "–",
  ];
}

/** @param {number[]} counts */
function hops(counts) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  const title = "Hops to find a message";
  if (!total) return [heading(title), empty("No pops yet", el("p", "", "Each node counts them from its start."))];
  const mean = counts.reduce((sum, count, hops) => sum + count * hops, 0) / total;
  const bars = counts.flatMap((count, hops) => [
    el("div", "", plural(hops, "hop"), el("small", "muted medium", HOPS[hops])),
    el("progress", { max: total, value: count, "aria-label": plural(hops, "hop") }),
    el("div", "number", `${((count / total) * 100).toFixed(1)}%`, el("small", "muted", whole(count))),
  ]);
  const summary = `${mean.toFixed(2)} on average, over ${plural(total, "lease")} since the nodes started`;
  return [heading(title, el("p", "muted summary", summary)), el("div", "hops", ...bars)];
}

/** @param {Cluster} cluster */
function overview(cluster) {
  const key = "Each wedge is a shard: its leader outside, its other copies inside. Red is down or missing.";
  const catalog = el("p", "muted footer", `Catalog: ${describe(cluster, cluster.catalog)}.`);
  return [
    el("section", "card", heading("Ring"), ring(cluster), el("p", "muted footer", key)),
    el("div", "stack",
      el("section", { id: "nodes", class: "card scrolls" }, table(COLUMNS, cluster.nodes.map(row)), catalog),
      el("section", { id: "hops", class: "card" }, ...hops(cluster.pops_by_hops))),
  ];
}

/** @param {AbortSignal} signal */
export function clusterPage(signal) {
  const [summary, content] = [el("p", "muted summary"), el("div", "split ring-first")];
  followCluster(signal, (cluster, isFresh) => {
    patch(summary, cluster.cluster);
    patch(content, ...overview(cluster));
    content.classList.toggle("stale", !isFresh);
  });
  return [el("div", "heading", el("h1", "", "Cluster"), summary), content];
}
