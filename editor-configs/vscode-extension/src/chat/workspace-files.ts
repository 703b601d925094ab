/** The workspace's files and folders, for the `@` menu and for the paths in a reply. */

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { basename, dirname, isAbsolute, join, normalize, resolve, sep } from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";

import { displayName } from "../review/documents";

/** Long enough to type one mention, and short enough to find a file that was just made. */
const LISTING_LIFETIME_MS = 5000;

interface Listing {
  /** A folder's label ends in a slash. */
  byLabel: Map<string, string>;
  byName: Map<string, string[]>;
}

export class WorkspaceFiles {
  private cached: { listing: Promise<Listing>; expires: number } | undefined;

  get listing(): Promise<Listing> {
    if (!this.cached || this.cached.expires < Date.now()) {
      this.cached = { listing: listWorkspace(), expires: Date.now() + LISTING_LIFETIME_MS };
    }
    return this.cached.listing;
  }

  /** The files that a model's path may mean. It may be relative to any folder of the workspace, or only an end. */
  async matching(given: string): Promise<string[]> {
    // On Windows, even looking for a network path would send the user's credentials to its host.
    const isAllowed = (path: string) =>
      !path.startsWith("\\\\") || vscode.workspace.getWorkspaceFolder(vscode.Uri.file(path));
    const candidates = new Set(workspaceFolders().map((folder) => resolve(folder, given)));
    const exact = [...candidates].filter((path) => isAllowed(path) && existsSync(path));
    if (exact.length || isAbsolute(given)) return exact;
    const named = (await this.listing).byName.get(basename(given)) ?? [];
    return named.filter((path) => path.endsWith(sep + normalize(given)) && existsSync(path));
  }
}

export function workspaceFolders(): string[] {
  return (vscode.workspace.workspaceFolders ?? []).flatMap(({ uri }) => (uri.scheme === "file" ? [uri.fsPath] : []));
}

async function listWorkspace(): Promise<Listing> {
  const { byLabel, byName }: Listing = { byLabel: new Map(), byName: new Map() };
  for (const folder of vscode.workspace.workspaceFolders ?? []) {
    // The folder's name, if the workspace has several. Asking VS Code for each file's label would take most of the time.
    const root = join(folder.uri.fsPath, sep);
    const prefix = displayName(join(root, "x")).slice(0, -1);
    for (const file of await filesIn(folder)) {
      if (!byName.get(basename(file))?.push(file)) byName.set(basename(file), [file]);
      for (let path = file; path.length > root.length; path = dirname(path)) {
        const label = prefix + path.slice(root.length).replaceAll(sep, "/") + (path === file ? "" : "/");
        if (byLabel.has(label)) break;
        byLabel.set(label, path);
      }
    }
  }
  return { byLabel, byName };
}

/** Git goes first, because the stable `findFiles` does not read `.gitignore`. */
async function filesIn(folder: vscode.WorkspaceFolder): Promise<string[]> {
  const root = folder.uri.fsPath;
  if (vscode.workspace.isTrusted) {
    const command = ["-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    const listed = await promisify(execFile)("git", command, { maxBuffer: 1 << 28 }).catch(() => undefined);
    const names = listed?.stdout.split("\0").filter(Boolean);
    if (names?.length) return names.map((name) => join(root, name));
  }
  const excluded = "**/{.git,.venv,node_modules,__pycache__}/**";
  const files = await vscode.workspace.findFiles(new vscode.RelativePattern(folder, "**"), excluded);
  return files.map((uri) => uri.fsPath);
}
