import * as vscode from "vscode";

import { messageOf, withoutLinks } from "./text";

export function showError(error: unknown): void {
  void vscode.window.showErrorMessage(withoutLinks(messageOf(error)));
}

/** Registers commands under our prefix. VS Code would show a failure with its links live, so we show it. */
export function registerCommands(commands: Record<string, (...given: never[]) => unknown>): vscode.Disposable {
  const registered = Object.entries(commands).map(([name, run]) =>
    vscode.commands.registerCommand(`acpAgent.${name}`, async (...given: never[]) => {
      try {
        await run(...given);
      } catch (error) {
        showError(error);
      }
    }),
  );
  return vscode.Disposable.from(...registered);
}
