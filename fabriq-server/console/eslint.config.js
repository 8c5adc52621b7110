import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

const MARKUP = "/^(innerHTML|outerHTML|insertAdjacentHTML|setHTMLUnsafe|dangerouslySetInnerHTML)$/";
const noMarkup = {
  selector: `:matches(Identifier, JSXIdentifier)[name=${MARKUP}]`,
  message: "Names and bodies must stay text.",
};
const noFetch = { name: "fetch", message: "Use api/request.ts, which gives every request a time-out." };
const rules = { eqeqeq: "error", "max-len": ["error", 120], "no-var": "error", "prefer-const": "error" };

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["src/**/*.{ts,tsx}"] })),
  { rules: { ...rules, "no-restricted-syntax": ["error", noMarkup] } },
  {
    files: ["src/**/*.{ts,tsx}"],
    ignores: ["src/api/request.ts"],
    rules: { "no-restricted-globals": ["error", noFetch] },
  },
  { files: ["test/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
