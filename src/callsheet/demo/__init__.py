"""A support desk for a made-up bank. Run it with `callsheet run callsheet.demo:support --input ...`."""

from pathlib import Path

from callsheet.demo.steps import model_configured, outbox_path
from callsheet.runnable import load

__all__ = ["FLOW_FILE", "SAMPLE_TICKET", "model_configured", "outbox_path", "support"]

FLOW_FILE = Path(__file__).parent / "data" / "support.yaml"
SAMPLE_TICKET = {
    "text": "The ATM kept my card, and now I see a transfer that I don't recognise. Please refund it.",
    "customer": "customer@example.com",
}

support = load(FLOW_FILE)
