// The TypeScript SDK's rules, for its driver and its benchmark.
import sdk from "../../sdk/typescript/eslint.config.js";

export default sdk.map((config) => (config.files?.includes("test/**") ? { ...config, files: ["**/*.mjs"] } : config));
