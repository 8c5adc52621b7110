import js from "@eslint/js";
import globals from "globals";

const noMarkup = {
  selector: "MemberExpression[property.name=/^(innerHTML|outerHTML|insertAdjacentHTML|setHTMLUnsafe)$/]",
  message: "Names and bodies must stay text: build nodes with el() from dom.js.",
};
const rules = { eqeqeq: "error", "max-len": ["error", 120], "no-var": "error", "prefer-const": "error" };

export default [
  js.configs.recommended,
  { rules: { ...rules, "no-restricted-syntax": ["error", noMarkup] } },
  { files: ["src/**"], languageOptions: { globals: globals.browser } },
  { files: ["test/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
