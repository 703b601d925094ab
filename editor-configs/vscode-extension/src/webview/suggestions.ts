/** The menu above the message box, for `/` and `@`. The focus stays in the box. */

import { element, fill, icon } from "./dom";

export interface Suggestion {
  icon?: string;
  label: string;
  description: string;
  accept: (byEnter: boolean) => void;
}

export class Suggestions {
  readonly root = element("ul", { id: "suggestions", role: "listbox", ariaLabel: "Suggestions", hidden: true });
  private shown: Suggestion[] = [];
  private index = 0;

  constructor(private readonly input: HTMLElement) {
    input.setAttribute("aria-controls", this.root.id);
    input.ariaAutoComplete = "list";
    this.root.onmousedown = (event) => event.preventDefault();
  }

  show(suggestions: Suggestion[]): void {
    this.shown = suggestions;
    this.root.hidden = suggestions.length === 0;
    const rows = suggestions.map(({ icon: name, label, description, accept }, index) =>
      element(
        "li",
        {
          id: `suggestion-${index}`,
          className: "row",
          role: "option",
          title: description,
          onclick: () => accept(false),
        },
        name && icon(name),
        element("span", "name", label),
        element("span", "label description", description),
      ),
    );
    fill(this.root, ...rows);
    this.select(0);
  }

  /** True if the key was the menu's. */
  handle({ key, shiftKey }: KeyboardEvent): boolean {
    const count = this.shown.length;
    if (!count || shiftKey) return false;
    if (key === "ArrowDown" || key === "ArrowUp")
      this.select((this.index + (key === "ArrowUp" ? count - 1 : 1)) % count);
    else if (key === "Enter" || key === "Tab") this.shown[this.index]?.accept(key === "Enter");
    else if (key === "Escape") this.show([]);
    else return false;
    return true;
  }

  private select(index: number): void {
    this.root.children[this.index]?.removeAttribute("aria-selected");
    this.index = index;
    const row = this.root.children[index];
    row?.setAttribute("aria-selected", "true");
    row?.scrollIntoView({ block: "nearest" });
    this.input.setAttribute("aria-activedescendant", row?.id ?? "");
  }
}
