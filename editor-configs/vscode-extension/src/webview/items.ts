/** Draws each kind of item in a conversation, and redraws it in place when it changes. */

import type { Item, ToolBody } from "../chat/messages";
import { chip, element, fill, icon, iconButton, lineCounts, post } from "./dom";
import { commandView, MarkdownView, partView, titleText, toolIcon } from "./parts";
import { formView, permissionView } from "./requests";

export interface ItemView {
  readonly root: HTMLElement;
  show(item: Item): void;
}

/** Gives the element that lists what a sub-agent does. */
type ChildList = (session: string) => HTMLElement;

const STATUS: Record<ToolBody["status"], [icon: string, label: string] | undefined> = {
  pending: ["ellipsis", "Pending"],
  in_progress: ["loading codicon-modifier-spin", "Running"],
  completed: undefined,
  failed: ["error", "Failed or rejected"],
  cancelled: ["circle-slash", "Stopped"],
};
/** A longer command may be cut off in the card's heading, so its body repeats it. */
const SHORT_COMMAND = 28;

export function itemView(item: Item, childList: ChildList): ItemView {
  const view = emptyView(item.kind, childList);
  view.root.classList.add("item", item.kind);
  view.show(item);
  return view;
}

function emptyView(kind: Item["kind"], childList: ChildList): ItemView {
  if (kind === "tool") return new ToolCard(childList);
  if (kind === "thought") return new Thought();
  if (kind === "reply") {
    const markdown = new MarkdownView();
    return { root: markdown.root, show: (item) => markdown.show("text" in item ? item.text : "") };
  }
  const root = element("div", "");
  return { root, show: (item) => fill(root, content(item)) };
}

function content(item: Item): HTMLElement | undefined {
  switch (item.kind) {
    case "permission":
      return permissionView(item);
    case "form":
      return formView(item);
    case "user": {
      const chips =
        item.attachments.length > 0 && element("div", "chips", ...item.attachments.map((each) => chip(each)));
      return element("div", { className: "bubble", role: "group", ariaLabel: "You" }, item.text, chips);
    }
    case "notice": {
      const detail =
        item.detail && element("details", "", element("summary", "", "Details"), element("pre", "", item.detail));
      const name = item.severity === "warning" || item.severity === "error" ? item.severity : "info";
      return element("div", name, icon(name), element("div", "", new MarkdownView(item.text).root, detail));
    }
    default:
      return undefined;
  }
}

/** Thinking is drawn only while it is unfolded. */
class Thought implements ItemView {
  private readonly markdown = new MarkdownView();
  private text = "";
  readonly root = element(
    "details",
    { ontoggle: () => this.markdown.show(this.text) },
    element("summary", "row", icon("lightbulb"), element("span", "label", "Thinking"), icon("chevron-right")),
    this.markdown.root,
  );

  show(item: Item): void {
    if (item.kind !== "thought") return;
    this.text = item.text;
    if (this.root.open) this.markdown.show(this.text);
  }
}

class ToolCard implements ItemView {
  private readonly summary = element("summary", { className: "row", onclick: () => (this.isUsersChoice = true) });
  private readonly parts = element("div", "parts");
  private readonly body = element("div", "body", this.parts);
  readonly root = element("details", { ontoggle: () => this.drawBody() }, this.summary, this.body);
  private item: (Item & ToolBody) | undefined;
  private isUsersChoice = false;
  private drawn = { heading: "", body: "" };

  constructor(private readonly childList: ChildList) {}

  show(item: Item): void {
    if (item.kind !== "tool") return;
    this.item = item;
    this.root.hidden = item.isAsking ?? false;
    this.root.dataset.status = item.status;
    this.root.dataset.kind = item.toolKind;
    this.drawHeading(item);
    if (!this.isUsersChoice) this.root.open = isWorthShowing(item);
    this.drawBody();
  }

  private drawHeading({ title, toolKind, status, location, parts }: ToolBody): void {
    const diffs = parts.filter((part) => part.type === "diff");
    const sum = (key: "added" | "removed") => diffs.reduce((total, diff) => total + diff[key], 0);
    const counts = { added: sum("added"), removed: sum("removed") };
    const heading = JSON.stringify([title, toolKind, status, location, counts]);
    if (heading === this.drawn.heading) return;
    this.drawn.heading = heading;
    const [statusIcon, statusLabel] = STATUS[status] ?? [];
    const label = toolKind === "execute" ? title : titleText(title);
    fill(
      this.summary,
      toolIcon(toolKind),
      element("span", { className: "label", title: label }, label),
      status !== "failed" && lineCounts(counts),
      location && iconButton("go-to-file", "Open the file", () => post({ type: "openPath", ...location })),
      statusIcon && element("span", { role: "img", title: statusLabel, ariaLabel: statusLabel }, icon(statusIcon)),
      icon("chevron-right"),
    );
  }

  private drawBody(): void {
    const { item } = this;
    if (!item || !this.root.open) return;
    if (item.child && this.body.children.length === 1) this.body.prepend(this.childList(item.child));
    // The card's own content would repeat the sub-agent's steps and its answer.
    this.parts.hidden = item.status !== "failed" && this.body.querySelector(".subagent > *") !== null;
    const isLong = item.toolKind === "execute" && (item.title.length > SHORT_COMMAND || item.title.includes("\n"));
    const body = JSON.stringify([item.parts, isLong && item.title]);
    if (body === this.drawn.body) return;
    this.drawn.body = body;
    fill(this.parts, isLong && commandView(item.title), ...item.parts.map((part) => partView(part, item.id)));
  }
}

function isWorthShowing({ toolKind, status, parts, child }: ToolBody): boolean {
  if (child) return status === "in_progress";
  if (toolKind === "execute") return parts.length > 0;
  return status === "completed" && parts.some((part) => part.type === "diff");
}
