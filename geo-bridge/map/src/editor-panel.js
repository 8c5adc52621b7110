/** @import { Feature } from "./types.js" */
import { byId, el, field, setText } from "./dom.js";
import { formatProperties } from "./properties.js";

const CLEARANCE_PIXELS = 30;
const HELP = {
  new: "Drag the marker to place it, then create it.",
  typing: "Apply shows it to everyone, as unsaved.",
  clean: "Drag the marker or change the properties to edit.",
  dirty: "Everyone sees this unsaved edit. Save keeps it; Revert restores what was there before.",
};

/** @param {Feature} feature */
function facts({ geometry: { coordinates: [lon, lat] }, version, time, expires_at: expires }) {
  const rows = [["Position", `${lat.toFixed(5)}, ${lon.toFixed(5)}`], ["Version", String(version)]];
  if (time) rows.push(["Time", new Date(time).toLocaleString()]);
  if (expires) rows.push(["Expires", new Date(expires).toLocaleString()]);
  return rows.flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]);
}

/**
 * @param {Feature | null} feature null for one that is not created yet
 * @param {{typing: boolean, busy: boolean}} activity
 */
export function showPanel(feature, { typing, busy }) {
  const state = feature?.state ?? "new";
  const mode = feature && typing ? "typing" : state;
  setText("feature-title", feature?.id ?? "New point");
  setText("feature-state", state);
  setText("editor-help", HELP[mode]);
  byId("feature-state").className = `badge ${state}`;
  byId("feature-facts").replaceChildren(...(feature ? facts(feature) : []));
  byId("feature-id-row").hidden = Boolean(feature);
  if (feature && !typing) {
    const text = formatProperties(feature.properties);
    if (field("properties").value !== text) field("properties").value = text;
  }
  field("properties").readOnly = busy;
  const offered = {
    create: mode === "new",
    apply: mode === "typing",
    discard: mode === "typing",
    save: mode === "dirty",
    revert: mode === "dirty",
    delete: mode === "clean" || mode === "dirty",
  };
  for (const [id, shown] of Object.entries(offered)) Object.assign(byId(id), { hidden: !shown, disabled: busy });
  byId("editor").hidden = false;
}

/** Moves the open panel to the other side of the map if it would hide a pixel. @param {L.Point} pixel */
export function keepClearOf({ x }) {
  const panel = byId("editor");
  panel.classList.remove("aside");
  panel.classList.toggle("aside", x < panel.offsetLeft + panel.offsetWidth + CLEARANCE_PIXELS);
}
