"""Five rules from the airline's policy, which the recorded agent was only asked to remember.

A rule that needs only a call's arguments is CEL. One that needs the database is a check.
"""

from datetime import datetime, timedelta

from bookings import cancel_reservation, update_reservation_flights
from database import NOW, Database

from logos import Call, Rule, Verdict, check

POLICY = [
    Rule(
        name="payment limits",
        when="""tool == 'book_reservation' && (
            size(args.payment_methods.filter(p, p.payment_id.startsWith('certificate'))) > 1 ||
            size(args.payment_methods.filter(p, p.payment_id.startsWith('credit_card'))) > 1 ||
            size(args.payment_methods.filter(p, p.payment_id.startsWith('gift_card'))) > 3)""",
        then="deny",
        why="A booking takes at most one certificate, one credit card and three gift cards.",
    ),
    Rule(
        name="no certificate for a change",
        when="tool == 'update_reservation_flights' && args.payment_id.startsWith('certificate')",
        then="deny",
        why="A change is paid by gift card or credit card.",
    ),
]


@check(before=[cancel_reservation])
def not_partly_flown(reservation_id: str, call: Call) -> Verdict:
    _, statuses = look_up(reservation_id, call)
    if statuses & {"flying", "landed"}:
        return Verdict.deny("Part of this trip has been flown. Transfer the user to a person.")
    return Verdict.allow()


@check(before=[cancel_reservation])
def grounds_to_cancel(reservation_id: str, call: Call) -> Verdict:
    trip, statuses = look_up(reservation_id, call)
    if not trip or "cancelled" in statuses or trip["cabin"] == "business" or trip["insurance"] == "yes":
        return Verdict.allow()
    if datetime.fromisoformat(NOW) - datetime.fromisoformat(trip["created_at"]) <= timedelta(hours=24):
        return Verdict.allow()
    return Verdict.deny("After 24 hours, an uninsured economy trip is cancelled only if the airline cancels.")


@check(before=[update_reservation_flights])
def basic_economy_keeps_its_flights(reservation_id: str, flights: list[dict], call: Call) -> Verdict:
    trip, _ = look_up(reservation_id, call)
    if trip and trip["cabin"] == "basic_economy" and legs(flights) != legs(trip["flights"]):
        return Verdict.deny("A basic economy trip can change its cabin, but not its flights.")
    return Verdict.allow()


def look_up(reservation_id, call):
    """A reservation and its flights' statuses. One that does not exist is the tool's to refuse."""
    with Database(call) as db:
        trip = db.find("reservation", reservation_id)
        flights = legs(trip["flights"]) if trip else ()
        return trip, {db.flights[number]["dates"][date]["status"] for number, date in flights}


def legs(flights):
    return {(flight["flight_number"], flight["date"]) for flight in flights}


CHECKS = [not_partly_flown, grounds_to_cancel, basic_economy_keeps_its_flights]
