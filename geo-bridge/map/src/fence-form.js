/** @import { Table } from "./api.js" */
/** @import { Area } from "./types.js" */
import { codeOf, messageOf } from "./api.js";
import { byId, field, setText } from "./dom.js";

/** @param {Table} table */
export const defaultQueue = (table) => `${table.name}-events`;

export const fenceFormIsOpen = () => !byId("fence-form").hidden;

export const fenceFormHasText = () => fenceFormIsOpen() && field("fence-name").value !== "";

export function closeFenceForm() {
  byId("fence-form").hidden = true;
}

/**
 * Asks for the name and queue of a drawn area, and makes the watch.
 * @param {Table} table
 * @param {Area} area
 * @param {() => void} done Called when it is made or given up.
 */
export function openFenceForm(table, area, done) {
  const form = byId("fence-form");
  field("fence-name").value = "";
  field("fence-queue").value ||= defaultQueue(table);
  setText("fence-error", "");
  form.hidden = false;
  field("fence-name").focus();
  byId("fence-cancel").onclick = done;
  form.onsubmit = async (event) => {
    event.preventDefault();
    field("fence-create").disabled = true;
    try {
      await table.watch(field("fence-name").value, area, field("fence-queue").value);
      done();
    } catch (error) {
      setText("fence-error", codeOf(error) === "conflict" ? "Another fence has this name." : messageOf(error));
    }
    field("fence-create").disabled = false;
  };
}
