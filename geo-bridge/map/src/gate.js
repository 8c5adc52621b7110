import { codeOf, listTables, messageOf, Table } from "./api.js";
import { byId, field, setText } from "./dom.js";
import { forgetKey, storeKey } from "./link.js";

export const WRONG_KEY = "That key was not accepted.";
const TABLE_NAME = /^[\w-][\w.-]{0,111}$/;

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} text
 * @property {string} label
 * @property {string} button
 * @property {string} [value]
 * @property {string} [error]
 * @property {boolean} [secret]
 * @property {() => void} [cancel] Makes the question optional.
 */

/**
 * Asks until `accept` takes the answer without throwing.
 * @template T
 * @param {Question} question
 * @param {(answer: string) => Promise<T>} accept
 * @returns {Promise<T>}
 */
function ask({ title, text, label, button, value = "", error = "", secret, cancel }, accept) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("gate"));
  const input = field("gate-input");
  for (const [part, words] of Object.entries({ title, text, label, submit: button, error })) {
    setText(`gate-${part}`, words);
  }
  Object.assign(input, { type: secret ? "password" : "text", placeholder: secret ? "KEY:SECRET" : "", value });
  Object.assign(byId("gate-cancel"), { hidden: !cancel, onclick: () => dialog.close() });
  dialog.onclose = () => dialog.open || (cancel ? cancel() : dialog.showModal());
  if (!dialog.open) dialog.showModal();
  input.focus();
  return new Promise((resolve) => {
    byId("gate-form").onsubmit = async (event) => {
      event.preventDefault();
      field("gate-submit").disabled = true;
      try {
        resolve(await accept(input.value.trim()));
        input.value = "";
        dialog.onclose = null;
        dialog.close();
      } catch (failure) {
        setText("gate-error", codeOf(failure) === "denied" ? WRONG_KEY : messageOf(failure));
      }
      field("gate-submit").disabled = false;
    };
  });
}

/** @param {string} key */
async function enter(key) {
  const tables = await listTables(key);
  storeKey(key);
  return { key, tables };
}

/** @param {string | null} key A key to try before asking for one. @param {string} [error] */
export async function signIn(key, error) {
  try {
    if (key) return await enter(key);
  } catch (failure) {
    error = messageOf(failure);
    if (codeOf(failure) === "denied") {
      forgetKey();
      [key, error] = [null, WRONG_KEY];
    }
  }
  const text = "Use a fabriq access key. It stays in this tab until you sign out or close it.";
  return ask({ title: "Sign in", text, label: "Key", button: "Sign in", secret: true, value: key ?? "", error }, enter);
}

/** @param {string} key @param {Pick<Question, "title" | "value" | "cancel">} question */
export function makeTable(key, question) {
  const text = "A table holds points with properties, and the fences that watch them.";
  return ask({ ...question, text, label: "Table name", button: "Make table" }, async (name) => {
    if (!TABLE_NAME.test(name)) throw new Error("A name has 1 to 112 letters, digits, - _ or . but no dot first.");
    await new Table(key, name).make();
    return name;
  });
}
