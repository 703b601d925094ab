/** Wires the review and the chat together. The agent starts when the chat is first shown, or if changes are pending. */

import { createHash } from "node:crypto";
import { join } from "node:path";
import * as vscode from "vscode";

import { startAgent } from "./agent/process";
import type { Editor } from "./chat/controller";
import { agentPath } from "./chat/dialogs";
import { StoredLists } from "./chat/outbox";
import { ChatView } from "./chat/view";
import { workspaceFolders } from "./chat/workspace-files";
import { WindowState } from "./editor-state";
import { registerCommands, showError } from "./errors";
import { ReviewActions } from "./review/actions";
import { AgentFiles } from "./review/agent-files";
import { DiffViews } from "./review/diff-views";
import { HunkMarks } from "./review/marks";
import { Review } from "./review/review";

/** Whether changes were pending when the agent was last asked. */
const PENDING = "hasPendingChanges";

let chat: ChatView | undefined;

export function activate(context: vscode.ExtensionContext): void {
  // Not `storageUri`: in a remote window that is another folder for as long as the last window's host lives on.
  const project = createHash("sha256")
    .update(workspaceFolders()[0] ?? "")
    .digest("hex")
    .slice(0, 32);
  const storage = join(context.globalStorageUri.fsPath, "chat", project);
  const review = new Review(() => chat?.controller.openSession);
  const views = new DiffViews(review);
  const actions = new ReviewActions(review, views, async (text, about) => chat?.ask(text, about));
  const log = vscode.window.createOutputChannel("ACP Agent");

  const revealing = review.onDidAdd(([file, hunk]) => {
    // While the user is in an editor, showing another file there would take their next keys.
    const isWanted = chat?.hasFocus && file.status !== "deleted";
    if (isWanted && vscode.workspace.getConfiguration("acpAgent").get("revealEdits")) {
      actions.reveal(file, hunk, true).catch(showError);
    }
  });
  const remembering = review.onDidChange(() => {
    const isPending = review.files.length > 0;
    if (context.workspaceState.get(PENDING) !== isPending) void context.workspaceState.update(PENDING, isPending);
  });
  const files = new AgentFiles(review);
  const state = new WindowState();
  const editor: Editor = {
    version: (context.extension.packageJSON as { version: string }).version,
    files,
    state,
    onReviewChanged: (paths) => review.refresh(paths),
    lists: new StoredLists(storage, showError),
    isTrusted: () => vscode.workspace.isTrusted,
    folders: workspaceFolders,
    start: (cwd, app) => startAgent(agentPath(), cwd, app, (text) => log.append(text)),
    get remembered() {
      return context.workspaceState.get<string>("conversation");
    },
    set remembered(id) {
      void context.workspaceState.update("conversation", id);
    },
  };
  chat = new ChatView(context.extensionUri, editor, { review, actions, views });
  const commands = registerCommands({ showLog: () => log.show() });
  context.subscriptions.push(chat, commands, new HunkMarks(review, views), actions, views, files, review, log);
  context.subscriptions.push(state, revealing, remembering);
  if (context.workspaceState.get(PENDING)) chat.start();
}

export async function deactivate(): Promise<void> {
  await chat?.controller.stop();
}
