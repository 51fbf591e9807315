"""The pure rules for calls, waits, undo and the gate. Nothing here sees a clock, socket, file or random source."""
