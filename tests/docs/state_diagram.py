"""Prints the diagram of docs/architecture.md: python -m tests.docs.state_diagram"""

from callsheet.core.transitions import TRANSITIONS
from callsheet.states import CREATED


def diagram():
    moves = (f"{state} --> {to}: {trigger}" for state, row in TRANSITIONS.items() for trigger, to in row.items())
    return "\n    ".join(["stateDiagram-v2", f"[*] --> {CREATED}", *moves])


if __name__ == "__main__":
    print(diagram())
