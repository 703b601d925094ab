import { randomUUID } from "node:crypto";

/** The webview's page. It may run one script and load our own style and font; images must be inline data. */
export function page(origin: string, script: string, style: string): string {
  const nonce = randomUUID();
  const policy = [
    "default-src 'none'",
    `script-src 'nonce-${nonce}'`,
    `style-src ${origin}`,
    `font-src ${origin}`,
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
  ];
  return `<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <link rel="stylesheet" href="${style}">
    <title>ACP Agent</title>
  </head>
  <body><script nonce="${nonce}" src="${script}"></script></body>
</html>`;
}
