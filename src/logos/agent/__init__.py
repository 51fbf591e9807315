"""The conversation: pure, with its own state. It only proposes calls."""
