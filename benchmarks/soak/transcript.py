"""What an editor saw of one session, and whether a replay agrees with it. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence

from benchmarks.soak.features import Feature
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.scripts import ASKED, BY_SUBAGENT, SAID
from benchmarks.soak.terminals import Json

_GAP = "(a kill)"  # the store may hold more here than the editor was shown
_STANDALONE = "plan"  # the name of each card that belongs to no reply


class View:
    """A conversation as an editor would draw it."""

    def __init__(self, delegated: set[str]) -> None:
        self.delegated = delegated  # the ids of the cards of sub-agents' calls, in all views of the session
        self.prompts: list[str] = []
        self.output: list[str] = []  # the marks of words and the ids of the main agent's cards, in order
        self.cards: dict[str, Json] = {}
        self.strays: list[str] = []
        self._chunks: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    def take(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "user_message_chunk":
                self.prompts += [mark[0] for mark in ASKED.finditer(update["content"]["text"])]
            case "agent_message_chunk":
                self._chunks.append(update["content"]["text"])
                self.output += SAID.findall(update["content"]["text"])
            case "tool_call":
                self._open_card(dict(update))
            case "tool_call_update" if update["toolCallId"] in self.cards:
                self.cards[update["toolCallId"]].update(update)
            case "tool_call_update":
                self.strays.append(update["toolCallId"])

    def _open_card(self, card: Json) -> None:
        """A changed file's card belongs after its command's, though later calls of the reply may be on show already."""
        self.cards[card_id := card["toolCallId"]] = card
        command, is_file, number = card_id.rpartition("-file-")
        if command in self.delegated if is_file else _is_subagents(card):
            self.delegated.add(card_id)
        if card_id not in self.delegated:
            self.output.insert(self.output.index(command) + int(number) if is_file else len(self.output), card_id)

    def describe(self) -> str:
        """The words and the cards, for the diary."""
        cards = [f"{name} {card['status']} {card['title'][:80]!r}" for name, card in list(self.cards.items())]
        return f"output {self.output}, cards {cards}, text {self.text[-600:]!r}"

    def running(self) -> list[Json]:
        return [card for card in list(self.cards.values()) if card["status"] not in ("completed", "failed")]


class Transcript:
    def __init__(self, name: str, findings: Findings) -> None:
        self.now = View(set())  # the current exchange or replay; between them, whatever comes too late
        self.queued: set[str] = set()  # prompts that the agent has stored while they waited
        self._name = name
        self._findings = findings
        self._kept = View(self.now.delegated)

    def begin(self) -> None:
        late = self.take_view()
        if late.output or late.strays:
            self._fail(Check.ANSWERS, f"{late.output + late.strays} came after the answer")

    def end_exchange(self, exchange: View, heard_prompts: list[str], *, killed: bool) -> None:
        if killed:  # a finished card is the last sign that what came before it was complete
            for card in (*exchange.running(), *filter(_is_interrupted, list(exchange.cards.values()))):
                del exchange.cards[card["toolCallId"]]
            while exchange.output and exchange.output[-1] not in exchange.cards:
                exchange.output.pop()
            exchange.output.append(_GAP)
            # A sub-agent's work is stored when it ends.
            exchange.cards = {name: card for name, card in exchange.cards.items() if name not in exchange.delegated}
        self._check_cards(exchange)
        self._kept.prompts += heard_prompts
        self._kept.output += exchange.output
        self._kept.cards |= exchange.cards

    def end_replay(self, unsent: Sequence[str] = (), *, shows_unsent: bool = False) -> None:
        """An unsent message has no place in the order yet: a command such as /plan may get ahead of it."""
        replay = self.take_view()
        self._check_cards(replay)
        for mark in unsent:
            if (times := replay.prompts.count(mark)) != shows_unsent:
                self._fail(Check.REPLAY, f"the replay has the unsent {mark} {times} times")
        replay.prompts = [mark for mark in replay.prompts if mark not in unsent]
        for difference in _differences(self._kept, replay):
            self._fail(Check.REPLAY, difference)
        for mark in self.queued:
            if mark in (*replay.prompts, *unsent):
                self._findings.count(Feature.QUEUED)
            else:
                self._fail(Check.REPLAY, f"the replay lacks the queued {mark}")
        self.queued = set(unsent)
        self._kept = replay  # what a kill left open is now settled

    def take_view(self) -> View:
        view, self.now = self.now, View(self.now.delegated)
        return view

    def _check_cards(self, view: View) -> None:
        for card in view.running():
            self._fail(Check.CARDS, f"{card['toolCallId']}, {card['title']!r}, is still {card['status']}")
        for card_id in view.strays:
            self._fail(Check.CARDS, f"the card {card_id} was updated but never opened")

    def _fail(self, check: Check, detail: str) -> None:
        self._findings.fail(check, f"{self._name}: {detail}")


def _differences(seen: View, replay: View) -> Iterator[str]:
    if twice := [name for name, count in Counter(replay.prompts + replay.output).items() if count > 1]:
        yield f"the replay has {twice} twice"
    # A cancelled prompt may or may not have reached the history.
    heard = set(seen.prompts)
    if [prompt for prompt in replay.prompts if prompt in heard] != seen.prompts:
        yield f"the replay lacks or reorders prompts: {sorted(heard - set(replay.prompts))}"
    yield from _output_differences(seen.output, replay.output)
    for card_id, card in seen.cards.items():
        if card_id not in replay.cards and card_id in seen.delegated and _has(card, "diff"):
            yield f"the replay lacks a sub-agent's edit, {card_id}"
        again = replay.cards.get(card_id, card)
        for member in _lasting_members(card):
            if card.get(member) != again.get(member):
                yield f"the {member} of {card_id} was {card.get(member)!r}, and is now {again.get(member)!r}"


def _output_differences(seen: list[str], replayed: list[str]) -> Iterator[str]:
    places = {name: place for place, name in enumerate(replayed)}
    expected, after_gap = 0, False
    for name in seen:
        if name == _GAP:
            after_gap = True
        elif name not in places:
            yield f"the replay lacks {name}"
        else:
            if places[name] < expected:
                yield f"the replay has {name} too early"
            elif places[name] > expected and not after_gap:
                yield f"the replay has {replayed[expected : places[name]]}, which was not seen there"
            expected, after_gap = places[name] + 1, False
    if replayed[expected:] and not after_gap:
        yield f"the replay ends with {replayed[expected:]}, which was not seen there"


def _is_subagents(card: Json) -> bool:
    """A sub-agent's call gets a card for a question or a change. Only a change's is replayed, with its parent's.

    That card opens with its proposal, while the main agent's opens as the call streams in. A card that only a replay
    has shown is known by its mark.
    """
    opens_proposed = card["status"] == "pending" and "locations" in card and card.get("name") != _STANDALONE
    return opens_proposed or BY_SUBAGENT in str(card.get("rawInput"))


def _is_interrupted(card: Json) -> bool:
    """A cancel ends its cards before they are stored."""
    return card.get("_meta", {}).get("acp-agent", {}).get("status") in ("interrupted", "skipped")


def _has(card: Json, kind: str) -> bool:
    return any(item["type"] == kind for item in card.get("content", ()))


def _lasting_members(card: Json) -> list[str]:
    """A terminal is replayed as its text, and a call that was never proposed has only a working title."""
    has_terminal = _has(card, "terminal")
    return ["status", *([] if has_terminal else ["content"]), *(["title", "kind"] if "locations" in card else [])]
