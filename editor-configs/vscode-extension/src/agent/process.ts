/** Runs the agent as a subprocess, and connects a client to it. */

import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk/unstable";

/** A card holds a file's old and new text whole. */
const MAX_MESSAGE_BYTES = 256 * 1024 * 1024;
const STDERR_TAIL_CHARACTERS = 1500;
/** How long the agent gets to end its commands and store its session before it is killed. */
const EXIT_GRACE_MS = 3000;

export interface RunningAgent {
  agent: acp.ClientContext;
  /** Resolves once it has ended, with a sentence that says how. */
  ended: Promise<string>;
  stop(): void;
}

export function startAgent(
  program: string,
  cwd: string,
  app: acp.ClientApp,
  log: (text: string) => void,
): RunningAgent {
  const child = spawn(program, [], { cwd, windowsHide: true });
  let tail = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    tail = (tail + text).slice(-STDERR_TAIL_CHARACTERS);
    log(text);
  });
  const output = Readable.toWeb(child.stdout) as ReadableStream<Uint8Array>;
  const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), output, { maxMessageBytes: MAX_MESSAGE_BYTES });
  const connection = app.connect(stream);
  const ended = new Promise<string>((resolve) => {
    child.on("error", (error) => resolve(`It could not be started: ${error.message}.`));
    // Not "close": a command that it left running may hold the pipes open.
    child.on("exit", (code, signal) => {
      const how = signal ? `It was ended by ${signal}.` : `It exited with code ${code ?? 0}.`;
      setTimeout(() => resolve(`${how}\n${tail}`.trim()), 50); // its last words may still be in the pipe
    });
  });
  void ended.then(() => connection.close());
  void connection.closed.then(() => {
    child.stdin.destroy();
    const timer = setTimeout(() => child.kill("SIGKILL"), EXIT_GRACE_MS);
    void ended.then(() => clearTimeout(timer));
  });
  return { agent: connection.agent, ended, stop: () => connection.close() };
}
