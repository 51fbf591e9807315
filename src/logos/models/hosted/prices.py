"""A model's window and price: the user's figures, or else the table that ships in genai-prices."""

from contextlib import suppress
from typing import TYPE_CHECKING

import genai_prices
from genai_prices.types import AbstractUsage, PriceCalculation

from logos.events.messages import Usage
from logos.models.hosted.endpoint import Endpoint

if TYPE_CHECKING:
    from pydantic_ai.usage import RequestUsage

SAMPLE = genai_prices.Usage(input_tokens=1000, output_tokens=1000)  # Small enough for the lowest tier.


class Tariff:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.price = endpoint.options.price
        listed = self._look_up(SAMPLE)
        if listed and self.price is None:
            self.price = (float(listed.input_price * 1000), float(listed.output_price * 1000))
        self.window = listed.model.context_window if listed else None

    def bill(self, used: "RequestUsage") -> Usage | None:
        """What a reply cost, or None if the provider did not count it."""
        if not used.input_tokens:
            return None
        usd = None
        if price := self.endpoint.options.price:
            usd = (used.input_tokens * price[0] + used.output_tokens * price[1]) / 1e6
        elif used.cost is not None:
            usd = float(used.cost)
        elif listed := self._look_up(used):
            usd = float(listed.total_price)
        return Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, usd)

    def _look_up(self, used: AbstractUsage) -> PriceCalculation | None:
        # An address tells who sends the bill better than the wire format does. ValueError is for counts
        # that contradict each other.
        if self.endpoint.url:
            with suppress(LookupError, ValueError):
                return genai_prices.calc_price(used, self.endpoint.model, provider_api_url=self.endpoint.url)
        with suppress(LookupError, ValueError):
            provider = self.endpoint.provider.removesuffix("-chat").replace("bedrock", "aws")
            return genai_prices.calc_price(used, self.endpoint.model, provider_id=provider)
        return None
