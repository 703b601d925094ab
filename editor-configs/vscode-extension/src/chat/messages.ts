/** What the extension and its webview say to each other. The extension holds the state, and the webview draws it. */

export interface DiffRow {
  kind: "same" | "added" | "removed" | "gap";
  text: string;
}

export type Part =
  | { type: "markdown"; text: string }
  | { type: "image"; source: string }
  | { type: "diff"; path: string; note: string; added: number; removed: number; rows: DiffRow[]; rowsLeftOut: number };

export interface Choice {
  value: string;
  label: string;
}

export interface Field {
  name: string;
  label: string;
  type: "text" | "number" | "integer" | "boolean" | "one" | "many";
  required: boolean;
  choices: Choice[];
}

export type FormValues = Record<string, string | number | boolean | string[]>;

export interface Call {
  title: string;
  toolKind: string;
  parts: Part[];
}

export interface ToolBody extends Call {
  kind: "tool";
  status: "pending" | "in_progress" | "completed" | "failed" | "cancelled";
  location?: { path: string; line?: number };
  /** The session of the sub-agent that this call runs. */
  child?: string;
  /** A permission request shows this call, so its card does not. */
  isAsking?: boolean;
}

export type ItemBody =
  | { kind: "user"; text: string; attachments: Chip[] }
  | { kind: "reply" | "thought"; text: string }
  | { kind: "notice"; severity: string; text: string; detail?: string }
  | { kind: "permission"; call: Call; options: { id: string; name: string; kind: string }[] }
  | { kind: "form"; text: string; fields: Field[] }
  | ToolBody;

/** `session` is set on what a sub-agent says and does. */
export type Item = ItemBody & { id: number; session?: string };

export type Patch = { put: Item } | { extend: number; text: string } | { remove: number };

export interface Chip {
  label: string;
  icon: string;
  image?: string;
}

export type Attachment = Chip &
  (
    | { type: "path"; path: string }
    | { type: "selection"; uri: string; text: string }
    | { type: "problems" }
    | { type: "image"; mimeType: string; data: string }
  );

export type Connection =
  | { phase: "starting" | "ready" | "untrusted" | "no-folder" }
  | { phase: "not-found" | "needs-setup" | "failed"; detail: string };

export interface ChatState {
  connection: Connection;
  isBusy: boolean;
  pickers: { id: string; name: string; current: string }[];
  commands: { name: string; description: string; hint: string }[];
  todos: { content: string; status: string }[];
  usage?: { used: number; size: number; cost?: { amount: number; currency: string } | null };
}

export interface ChangeSummary {
  path: string;
  name: string;
  state: "edited" | "new" | "moved" | "deleted";
  added: number;
  removed: number;
}

export type ToWebview =
  | { type: "clear" }
  | { type: "patches"; patches: Patch[] }
  | { type: "state"; state: ChatState }
  | { type: "changes"; files: ChangeSummary[] }
  | { type: "mentions"; query: string; found: Attachment[] }
  | { type: "attach"; attachments: Attachment[] }
  | { type: "focus" };

/** All that the webview can have the extension do. It never names a VS Code command. */
export type Action =
  | "stop"
  | "restart"
  | "setup"
  | "showLog"
  | "chooseProgram"
  | "trust"
  | "openFolder"
  | "showChanges"
  | "keepAll"
  | "rejectAll";

export type FromWebview =
  | { type: "ready" }
  | { type: "focused"; hasFocus: boolean }
  | { type: "action"; action: Action }
  | { type: "send"; text: string; attachments: Attachment[] }
  | { type: "answer"; id: number; answer: string | FormValues | undefined }
  | { type: "pick"; id: string }
  | { type: "findMentions"; query: string }
  | { type: "openPath"; path: string; line?: number }
  | { type: "openDiff"; id: number; path: string }
  | { type: "review"; action: "reveal" | "keep" | "reject"; path: string }
  | { type: "copy" | "error"; text: string };
