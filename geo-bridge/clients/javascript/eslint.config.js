import js from "@eslint/js";
import globals from "globals";

const rules = {
  eqeqeq: "error",
  "max-len": ["error", 120],
  "no-unused-vars": ["error", { varsIgnorePattern: "^_$" }],
  "prefer-const": "error",
};

export default [js.configs.recommended, { languageOptions: { globals: globals.node }, rules }];
