// Reads the cluster's state for every page, and shows it in the header and, when something is wrong, in a banner.

import { explain, read, session } from "./api.js";
import { byId, el, patch } from "./dom.js";
import { plural } from "./format.js";
import { repeat } from "./poll.js";
import { badge } from "./widgets.js";

/** @import {Cluster, Group} from "./types.js" */

const updates = new EventTarget();
/** @type {Cluster | undefined} */
let latest;
let isFresh = false;

/** @param {AbortSignal} signal @param {(cluster: Cluster, isFresh: boolean) => void} show */
export function followCluster(signal, show) {
  const tell = () => latest && show(latest, isFresh);
  updates.addEventListener("update", tell, { signal });
  tell();
}

/** @param {"warn" | "bad"} tone @param {string} label @param {string} meaning @param {string[]} details */
function alarm(tone, label, meaning, details) {
  patch(byId("health"), badge(tone, label));
  const list = el("ul", "", ...details.map((detail) => el("li", "", detail)));
  patch(byId("trouble"), el("div", `notice ${tone}`, el("b", "", meaning), list));
}

/** @param {Cluster} cluster */
function judge({ healthy, problems, nodes, shards, catalog }) {
  const up = new Set(nodes.filter((node) => node.alive).map((node) => node.id));
  const lacksMajority = (/** @type {Group} */ { voters }) =>
    voters.filter((id) => up.has(id)).length * 2 <= voters.length;
  if ([...shards, catalog].some(lacksMajority)) {
    alarm("bad", "No majority", "Too many nodes are down, or cut off from this one. Bring them back.", problems);
  } else if (!healthy || problems.length) {
    alarm("warn", "Degraded", "The cluster needs attention, but every shard still has a majority.", problems);
  } else {
    patch(byId("health"), badge("good", `${plural(nodes.length, "node")} healthy`));
    patch(byId("trouble"));
  }
}

/** @param {AbortSignal} signal */
export function watchHealth(signal) {
  latest = undefined;
  for (const id of ["health", "trouble", "key-name"]) patch(byId(id));
  repeat(signal, async () => {
    try {
      session.key ??= await read("key", signal);
      patch(byId("key-name"), session.key?.name);
      latest = /** @type {Cluster} */ (await read("cluster", signal));
      latest.nodes.sort((a, b) => a.address.localeCompare(b.address, "en", { numeric: true }));
      isFresh = true;
      judge(latest);
    } catch (error) {
      if (signal.aborted) return;
      isFresh = false;
      const addresses = latest?.nodes.map((node) => node.address) ?? [];
      const advice = addresses.length > 1 ? [`Every node has a console: ${addresses.join(", ")}`] : [];
      alarm("bad", "Unreachable", `${explain(error)} The console keeps trying.`, advice);
    }
    updates.dispatchEvent(new Event("update"));
  });
}
