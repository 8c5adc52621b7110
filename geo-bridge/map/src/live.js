/** @import { Table } from "./api.js" */
/** @import { Failure } from "./types.js" */
import { byId, el } from "./dom.js";
import { Editor } from "./editor.js";
import { listEvents } from "./events.js";
import { Feed } from "./feed.js";
import { closeFenceForm, fenceFormIsOpen, openFenceForm } from "./fence-form.js";
import { Fences } from "./fences.js";
import { Points } from "./points.js";
import { Status } from "./status.js";
import { Tools } from "./tools.js";

/** @param {L.Map} map @param {Points} points @param {Editor} editor @param {() => boolean} drawing */
function pickWithPointer(map, points, editor, drawing) {
  const tip = L.tooltip({ direction: "top", offset: [0, -10] });
  map.on("click", ({ containerPoint }) => {
    if (drawing()) return;
    const feature = points.at(containerPoint);
    if (!feature) editor.close();
    else if (feature.id !== editor.id) editor.select(feature);
    tip.remove();
  });
  map.on("mousemove", ({ containerPoint, latlng, originalEvent }) => {
    const feature = drawing() || originalEvent.buttons ? undefined : points.at(containerPoint);
    map.getContainer().classList.toggle("pointing", Boolean(feature));
    if (!feature || feature.id === editor.id) return void tip.remove();
    const name = feature.properties?.name;
    const text = name && typeof name === "string" ? `${name} · ${feature.id}` : feature.id;
    tip.setLatLng(latlng).setContent(el("span", "", text)).addTo(map);
  });
  map.on("mouseout movestart", () => tip.remove());
}

/**
 * Shows a table on the map and lets the user work on it.
 * @param {Table} table
 * @param {L.Map} map
 * @returns {Promise<Failure>} why the feed ended for good
 */
export function goLive(table, map) {
  const points = new Points(map);
  const editor = new Editor(table, map);
  const fences = new Fences(table, map);
  const status = new Status(table, points);
  const selectedDot = () => (editor.id === undefined ? undefined : points.get(editor.id));
  points.onFrame = () => editor.track(selectedDot());

  // Before the tools, so that the click that ends a drawing picks nothing.
  pickWithPointer(map, points, editor, () => Boolean(tools.active) || fenceFormIsOpen());
  const dismiss = () => {
    editor.close();
    closeFenceForm();
    tools.cancel();
  };
  /** @type {Tools} */
  const tools = new Tools(map, {
    start: dismiss,
    point: (at) => editor.begin(at),
    area: (area) => openFenceForm(table, area, () => {
      dismiss();
      fences.relist();
    }),
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && !byId("gate").hasAttribute("open") && dismiss());

  return new Promise((resolve) => {
    new Feed(table, map, {
      snapshot(features) {
        points.replace(features);
        editor.observe(selectedDot()?.feature);
      },
      changes(changes) {
        points.apply(changes);
        listEvents(changes);
        for (const change of changes) {
          if (change.id === editor.id) editor.observe(change.feature);
          for (const { watch } of change.fences ?? []) fences.mention(watch);
        }
      },
      state(state, failure) {
        status.set(state, failure);
        if (state === "too_large") points.replace([]);
        if (state === "closed" && failure) {
          fences.stop();
          resolve(failure);
        }
      },
    }).start();
  });
}
