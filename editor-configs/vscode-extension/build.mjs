import { build } from "esbuild";

const common = { bundle: true, minify: true, logLevel: "warning", outdir: "dist" };

await Promise.all([
  build({ ...common, entryPoints: ["src/extension.ts"], platform: "node", target: "node20", external: ["vscode"] }),
  build({
    ...common,
    entryPoints: { chat: "src/webview/main.ts", style: "src/webview/style.css" },
    target: "chrome130",
    loader: { ".ttf": "file" },
    assetNames: "[name]",
  }),
]);
