/** @import { Table } from "./api.js" */
/** @import { Failure } from "./types.js" */
import { byId, mayDropText } from "./dom.js";
import { Editor } from "./editor.js";
import { listEvents, listGap } from "./events.js";
import { Feed } from "./feed.js";
import { closeFenceForm, fenceFormHasText, fenceFormIsOpen, openFenceForm } from "./fence-form.js";
import { FenceSheet } from "./fence-sheet.js";
import { Fences } from "./fences.js";
import { History } from "./history.js";
import { Picker } from "./picker.js";
import { Points } from "./points.js";
import { Status } from "./status.js";
import { Tools } from "./tools.js";

/**
 * Shows a table on the map and lets the user work on it.
 * @param {Table} table
 * @param {L.Map} map
 * @returns {Promise<Failure>} why the feed ended for good
 */
export function goLive(table, map) {
  const points = new Points(map);
  const editor = new Editor(table, map);
  /** @type {Fences} */
  const fences = new Fences(table, map, {
    picked(name) {
      const shape = fences.get(name)?.shape;
      if (openFence(name) && shape) sheet.frame(shape.bounds);
    },
    listed: () => sheet.refresh(),
    labelled: (boxes) => points.keepClearOf(boxes),
  });
  const sheet = new FenceSheet(table, map, fences);
  const status = new Status(table, points);
  const selectedDot = () => (editor.id === undefined ? undefined : points.get(editor.id));
  points.onFrame = () => editor.track(selectedDot());
  const history = new History(table, map);
  editor.onSelect = () => history.follow(editor.id);

  const putAwayDrawing = () => {
    closeFenceForm();
    tools.cancel();
  };
  /** Closes whatever is open, unless the user wants to keep their work. */
  const dismiss = () => {
    if (!editor.leave() || !sheet.leave() || (fenceFormHasText() && !mayDropText())) return false;
    putAwayDrawing();
    return true;
  };
  /** @param {string | undefined} name @returns {boolean} whether it is open */
  const openFence = (name) => {
    const fence = name === undefined ? undefined : fences.get(name);
    if (!fence || !dismiss()) return false;
    fences.choose(fence.watch.name);
    sheet.open(fence.watch);
    return true;
  };
  // Before the tools, so that the click that ends a drawing picks nothing.
  new Picker(table, map, {
    points,
    editor,
    dismiss,
    drawing: () => Boolean(tools.active) || fenceFormIsOpen() || sheet.isReshaping,
    missed: (at) => openFence(fences.labelAt(at)),
  });
  /** @type {Tools} */
  const tools = new Tools(map, {
    start: dismiss,
    point: (at) => editor.begin(at),
    area: (area) => openFenceForm(table, area, () => {
      putAwayDrawing();
      fences.relist();
    }),
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && !byId("gate").hasAttribute("open") && dismiss());
  addEventListener("beforeunload", (event) => {
    if (editor.hasText || fenceFormHasText() || sheet.hasChanges) event.preventDefault();
  });

  let wasLive = false;
  return new Promise((resolve) => {
    new Feed(table, map, {
      reset: () => points.beginSnapshot(),
      snapshot: (features) => points.addSnapshot(features),
      ready() {
        points.endSnapshot();
        editor.observe(selectedDot()?.feature, "snapshot");
      },
      pairs: listEvents,
      changes(changes) {
        points.apply(changes);
        listEvents(changes);
        for (const change of changes) {
          if (change.id === editor.id) editor.observe(change.feature, "change");
          for (const { watch } of change.fences ?? []) fences.mention(watch);
        }
      },
      state(state, failure) {
        status.set(state, failure);
        if (wasLive && state !== "live") listGap();
        wasLive = state === "live";
        if (state === "too_large") points.clear();
        if (state === "closed" && failure) {
          fences.stop();
          resolve(failure);
        }
      },
    }).start();
  });
}
