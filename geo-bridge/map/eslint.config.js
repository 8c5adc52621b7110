import js from "@eslint/js";
import globals from "globals";

const htmlSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Data must stay text: build nodes with el() from dom.js.",
}));

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-restricted-properties": ["error", ...htmlSinks],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { files: ["src/**"], languageOptions: { globals: { ...globals.browser, L: "readonly" } } },
  { files: ["test/**"], languageOptions: { globals: { ...globals.node, document: "readonly" } } },
];
