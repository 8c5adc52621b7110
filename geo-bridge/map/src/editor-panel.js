/** @import { Feature } from "./types.js" */
import { byId, field, setText, showFacts } from "./dom.js";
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
  return rows;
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
  showFacts("feature-facts", feature ? facts(feature) : []);
  if (!feature) byId("spot-row").hidden = true;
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

/**
 * Moves the open panel to the other side if it would hide a place. Where that is not enough, it pans the map.
 * @param {L.LatLng} at
 * @param {L.Map} map
 */
export function keepClearOf(at, map) {
  const panel = byId("editor");
  const frame = map.getContainer().getBoundingClientRect();
  const { x, y } = map.latLngToContainerPoint(at).add([frame.left, frame.top]);
  // The panel grows downwards with its messages, so everything below its top counts.
  const hides = () => {
    const { left, right, top } = panel.getBoundingClientRect();
    return x > left - CLEARANCE_PIXELS && x < right + CLEARANCE_PIXELS && y > top - CLEARANCE_PIXELS;
  };
  for (const aside of [false, true]) {
    panel.classList.toggle("aside", aside);
    if (!hides()) return;
  }
  panel.classList.remove("aside");
  const { right, top } = panel.getBoundingClientRect();
  const hasRoomBeside = frame.right - right > 4 * CLEARANCE_PIXELS;
  const offset = hasRoomBeside ? L.point(x - (right + frame.right) / 2, 0) : L.point(0, y - top + 2 * CLEARANCE_PIXELS);
  map.panBy(offset, { animate: false });
}
