import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";

const PROGRAM = process.platform === "win32" ? "acp-agent.exe" : "acp-agent";

export class AgentNotFound extends Error {}

/** The agent's absolute path. Nothing relative is tried, because it would be looked up in the project. */
export function locateAgent(setting: string, searchPath = process.env.PATH ?? "", home = homedir()): string {
  if (setting) {
    const path = setting.replace(/^~(?=[/\\])/, () => home);
    if (!isAbsolute(path)) throw new AgentNotFound(`The setting acpAgent.path must be absolute, but it is ${setting}.`);
    if (!isProgram(path)) throw new AgentNotFound(`The setting acpAgent.path names ${path}, which is not a program.`);
    return path;
  }
  // An editor that is started from the desktop often lacks ~/.local/bin, where uv and pipx install.
  const folders = [...searchPath.split(delimiter), join(home, ".local", "bin")].filter(isAbsolute);
  const found = folders.map((folder) => join(folder, PROGRAM)).find(isProgram);
  if (!found) throw new AgentNotFound("acp-agent is not on PATH or in ~/.local/bin.");
  return found;
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
