"""What each figure is called in tables and in the chart."""

COMPARED = {
    "step100": ("A step at 100 steps", "ms"),
    "step1000": ("A step at 1,000 steps", "ms"),
    "throughput": ("100 sessions of 20 steps", "steps/s"),
    "steps_made": ("Made before the cap, of those 2,000", "steps"),
    "disk": ("Disk after 1,000 steps", "MB"),
    "resume_imported": ("Resume at 1,000 steps, from imports", "ms"),
    "resume_ready": ("Resume at 1,000 steps, from set-up", "ms"),
    "start": ("Process start to first model call", "ms"),
}
OWN = {
    ("crowd", "logos"): "A crowd of 500 sessions, s",
    ("crowd_memory", "logos"): "Its memory, MB",
    ("crowd", "plain-pydantic-ai"): "The same crowd on plain Pydantic AI, which stores nothing, s",
    ("crowd_memory", "plain-pydantic-ai"): "Its memory there, MB",
    ("crowd5000", "logos"): "A crowd of 5,000 sessions, s",
    ("crowd5000_memory", "logos"): "The memory of those, MB",
    ("commit", "logos"): "A bare SQLite commit, ms",
    ("round_trip", "logos"): "A bus round trip, ms",
    ("floor", "logos"): "The floor of an isolated step (two commits and two round trips), ms",
    ("round_trip", "mcp"): "An MCP call on stdio, ms",
    ("step_at_100", "logos"): "Step 100, ms",
    ("step_at_1000", "logos"): "Step 1,000, ms",
    ("step_at_10000", "logos"): "Step 10,000, ms",
    ("step_at_100", "logos-process"): "Step 100, isolated, ms",
    ("step_at_1000", "logos-process"): "Step 1,000, isolated, ms",
    ("step_at_10000", "logos-process"): "Step 10,000, isolated, ms",
    ("fold1000", "logos"): "Folding 1,000 steps, ms",
    ("fold10000", "logos"): "Folding 10,000 steps, ms",
    ("replaced", "logos"): "Replacing a killed tool process, ms",
    ("spawned", "logos"): "Spawning the same process afresh, ms",
    ("gate_none", "logos"): "The gate with ten rules, none matching, ms",
    ("gate_last", "logos"): "The gate with ten rules, the last matching, ms",
    ("rss", "logos"): "The worker's memory after 100,000 steps, MB",
    ("rss", "logos-process"): "The same, isolated, MB",
    ("ls100", "logos"): "`logos ls` over 100 sessions, ms",
    ("ls100000", "logos"): "`logos ls` over 100,000 sessions, ms",
    ("ls_modules", "logos"): "Modules loaded by `logos ls`",
    ("help_modules", "logos"): "Modules loaded by `logos --help`",
}


def number(value):
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{round(value, 4):#.3g}".rstrip(".")
