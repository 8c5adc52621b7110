import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["src/**/*.ts"] })),
  { rules: { eqeqeq: "error", "max-len": ["error", 120], "no-var": "error", "prefer-const": "error" } },
  { files: ["test/**"], languageOptions: { globals: globals.node } },
];
