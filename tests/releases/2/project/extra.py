from logos import tool


@tool(effect="read", fallback="terms")
def new_terms(lines: int) -> str:
    return "All sales are final."
