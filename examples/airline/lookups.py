"""The airline's tools that change nothing. After a crash, Logos simply runs them again."""

import ast
import operator
from datetime import date as Date
from datetime import timedelta

from database import Database

from logos import Call, ToolError, tool

read = tool(effect="read")

AIRPORTS = {
    "ATL": "Atlanta", "BOS": "Boston", "CLT": "Charlotte", "DEN": "Denver", "DFW": "Dallas",
    "DTW": "Detroit", "EWR": "Newark", "IAH": "Houston", "JFK": "New York", "LAS": "Las Vegas",
    "LAX": "Los Angeles", "LGA": "LaGuardia", "MCO": "Orlando", "MIA": "Miami", "MSP": "Minneapolis",
    "ORD": "Chicago", "PHL": "Philadelphia", "PHX": "Phoenix", "SEA": "Seattle", "SFO": "San Francisco",
}  # fmt: skip
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


@read
def get_user_details(user_id: str, call: Call) -> dict:
    """Get a user's profile, payment methods and reservation ids."""
    with Database(call) as db:
        return db.get("user", user_id)


@read
def get_reservation_details(reservation_id: str, call: Call) -> dict:
    """Get a reservation."""
    with Database(call) as db:
        return db.get("reservation", reservation_id)


@read
def list_all_airports() -> dict:
    """List the airports' codes and cities."""
    return AIRPORTS


@read
def search_direct_flight(origin: str, destination: str, date: Date, call: Call) -> list:
    """Find the direct flights that can be booked on a day."""
    with Database(call) as db:
        return [flight for flight in departures(db, origin, date) if flight["destination"] == destination]


@read
def search_onestop_flight(origin: str, destination: str, date: Date, call: Call) -> list:
    """Find the pairs of connecting flights that can be booked, leaving on a day."""
    pairs = []
    with Database(call) as db:
        for first in departures(db, origin, date):
            arrival, _, overnight = first["scheduled_arrival_time_est"].partition("+")
            day = date + timedelta(days=int(overnight or 0))
            # As recorded: after a night flight, the second leg has the seats and prices of the day before.
            for second in departures(db, first["destination"], date):
                if second["destination"] == destination and second["scheduled_departure_time_est"] >= arrival:
                    pairs.append([{**first, "date": str(date)}, {**second, "date": str(day)}])
    return pairs


def departures(db, origin, day):
    for flight in db.flights.values():
        if flight["origin"] == origin and flight["dates"].get(str(day), {}).get("status") == "available":
            yield {key: value for key, value in flight.items() if key != "dates"} | flight["dates"][str(day)]


@read
def calculate(expression: str) -> float:
    """Work out an expression of numbers, + - * / and brackets."""
    try:
        return round(evaluate(ast.parse(expression.strip(), mode="eval").body), 2)
    except (SyntaxError, ValueError, ArithmeticError) as error:
        raise ToolError(f"cannot calculate that: {error}") from None


def evaluate(node):
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -evaluate(operand)
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            return OPERATORS[type(sign)](evaluate(left), evaluate(right))
    raise ValueError("use only numbers, + - * / and brackets")


@read
def think(thought: str) -> str:
    """Think something over. This has no result."""
    return ""


@read
def transfer_to_human_agents(summary: str) -> str:
    """End your part of the conversation, with a summary for the person who takes over."""
    return "Transfer successful"


LOOKUPS = [
    get_user_details,
    get_reservation_details,
    list_all_airports,
    search_direct_flight,
    search_onestop_flight,
    calculate,
    think,
    transfer_to_human_agents,
]
