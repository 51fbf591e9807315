"""The airline's tools that change the database. Running one twice would charge or refund twice.

They check what the recorded tools checked, and no more: the airline's policy is in rules.py.
"""

import itertools
from typing import Literal

from database import NOW, Database
from pydantic import BaseModel

from logos import NOT_DONE, Call, ToolError, tool

BAG_PRICE = 50
INSURANCE_PRICE = 30

Cabin = Literal["basic_economy", "economy", "business"]


class Flight(BaseModel):
    flight_number: str
    date: str


class Passenger(BaseModel):
    first_name: str
    last_name: str
    dob: str


class Payment(BaseModel):
    payment_id: str
    amount: int


def write(function):
    return recoverable(tool(function))


def recoverable(booking):
    """Give a tool a probe and an inverse. Both find the write by `call.key`, so one pair serves all."""

    @booking.probe(settle=0)  # What the database has not committed, it never will.
    def did_it_happen(call: Call):
        with Database(call) as db:
            return db.committed() or NOT_DONE

    @booking.undo(effect="idempotent")
    def take_back(call: Call):
        with Database(call) as db:
            db.revert()

    return booking


@write
def book_reservation(
    user_id: str,
    origin: str,
    destination: str,
    flight_type: Literal["one_way", "round_trip"],
    cabin: Cabin,
    flights: list[Flight],
    passengers: list[Passenger],
    payment_methods: list[Payment],
    total_baggages: int,
    nonfree_baggages: int,
    insurance: Literal["yes", "no"],
    call: Call,
) -> dict:
    """Book a trip. The payments must add up to its price."""
    with Database(call) as db:
        user = db.get("user", user_id)
        legs = [quote(db, flight, cabin, len(passengers)) for flight in flights]
        each = fare(legs) + (INSURANCE_PRICE if insurance == "yes" else 0)
        price = each * len(passengers) + BAG_PRICE * nonfree_baggages
        for payment in payment_methods:
            spend(user["payment_methods"], payment)
        if (paid := sum(payment.amount for payment in payment_methods)) != price:
            raise ToolError(f"payment amount does not add up, total price is {price}, but paid {paid}")

        id = next(id for id in reservation_ids() if not db.find("reservation", id))
        reservation = {
            "reservation_id": id,
            "user_id": user_id,
            "origin": origin,
            "destination": destination,
            "flight_type": flight_type,
            "cabin": cabin,
            "flights": legs,
            "passengers": [passenger.model_dump() for passenger in passengers],
            "payment_history": [payment.model_dump() for payment in payment_methods],
            "created_at": NOW,
            "total_baggages": total_baggages,
            "nonfree_baggages": nonfree_baggages,
            "insurance": insurance,
        }
        db.add("reservation", id, reservation)
        user["reservations"].append(id)
        return db.commit(reservation)


@write
def cancel_reservation(reservation_id: str, call: Call) -> dict:
    """Cancel a whole trip and refund its payments."""
    with Database(call) as db:
        reservation = db.get("reservation", reservation_id)
        history = reservation["payment_history"]
        history += [{**payment, "amount": -payment["amount"]} for payment in history]
        reservation["status"] = "cancelled"
        return db.commit(reservation)


@write
def update_reservation_flights(
    reservation_id: str, cabin: Cabin, flights: list[Flight], payment_id: str, call: Call
) -> dict:
    """Change a trip's flights or cabin. List every flight, also those that stay."""
    with Database(call) as db:
        reservation = db.get("reservation", reservation_id)
        old, seats = reservation["flights"], len(reservation["passengers"])
        kept = {(leg["flight_number"], leg["date"]): leg for leg in old if cabin == reservation["cabin"]}
        new = [kept.get((f.flight_number, f.date)) or quote(db, f, cabin, seats) for f in flights]
        pay_for_change(db, reservation, payment_id, (fare(new) - fare(old)) * seats)
        reservation["flights"] = new  # The recorded tool reprices the flights but leaves `cabin` as it was.
        return db.commit(reservation)


@write
def update_reservation_baggages(
    reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str, call: Call
) -> dict:
    """Set the number of checked bags on a trip."""
    with Database(call) as db:
        reservation = db.get("reservation", reservation_id)
        added = max(0, nonfree_baggages - reservation["nonfree_baggages"])
        pay_for_change(db, reservation, payment_id, BAG_PRICE * added)
        reservation.update(total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)
        return db.commit(reservation)


@write
def send_certificate(user_id: str, amount: int, call: Call) -> str:
    """Give a user a travel certificate."""
    with Database(call) as db:
        wallet = db.get("user", user_id)["payment_methods"]
        id = next(id for id in certificate_ids() if id not in wallet)
        wallet[id] = {"source": "certificate", "amount": amount, "id": id}
        return db.commit(f"Certificate {id} added to user {user_id} with amount {amount}.")


def quote(db, flight, cabin, seats):
    """One leg of a trip, at today's price."""
    number = flight.flight_number
    route = db.flights.get(number, {"dates": {}})
    day = route["dates"].get(flight.date, {})
    if day.get("status") != "available":
        raise ToolError(f"flight {number} not available on date {flight.date}")
    if day["available_seats"][cabin] < seats:
        raise ToolError(f"not enough seats on flight {number}")
    ends = {"origin": route["origin"], "destination": route["destination"]}
    return {**flight.model_dump(), "price": day["prices"][cabin], **ends}


def fare(legs):
    return sum(leg["price"] for leg in legs)


def spend(wallet, payment):
    if not (method := wallet.get(payment.payment_id)):
        raise ToolError(f"payment method {payment.payment_id} not found")
    if method["source"] != "credit_card" and method["amount"] < payment.amount:
        raise ToolError(f"not enough balance in payment method {payment.payment_id}")
    if method["source"] == "gift_card":
        method["amount"] -= payment.amount
    elif method["source"] == "certificate":
        del wallet[payment.payment_id]  # What is left of it is lost.


def pay_for_change(db, reservation, payment_id, amount):
    """A negative amount is a refund."""
    wallet = db.get("user", reservation["user_id"])["payment_methods"]
    if payment_id not in wallet:
        raise ToolError("payment method not found")
    if wallet[payment_id]["source"] == "certificate":
        raise ToolError("certificate cannot be used to update reservation")
    if amount:
        spend(wallet, payment := Payment(payment_id=payment_id, amount=amount))
        reservation["payment_history"].append(payment.model_dump())


def reservation_ids():
    """New ids run on from where the recorded tools started theirs."""
    return (f"HATHA{chr(code)}" for code in itertools.count(ord("T")))


def certificate_ids():
    return (f"certificate_{number}" for number in itertools.count(3221322))


BOOKINGS = [
    book_reservation,
    cancel_reservation,
    update_reservation_flights,
    update_reservation_baggages,
    send_certificate,
]
