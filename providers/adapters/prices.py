"""Prices and context windows, from the data that ships with genai-prices."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from attrs import frozen

from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.messages import Usage
from lanework.providers.price import Price, cost_at

if TYPE_CHECKING:
    from genai_prices import types

_MAX_LISTINGS = 1024
# The price list's unit for a use of each provider tool.
_TOOL_UNITS = {
    "web_search": "web_searches",
    "code_execution": "code_executions",
    "file_search": "storage_searches",
    "x_search": "social_searches",
}


@frozen
class Listing:
    """What the price list says of one model, which may be nothing."""

    found: "tuple[types.Provider, types.ModelInfo] | None" = None

    @property
    def context_window(self) -> int | None:
        return self.found[1].context_window if self.found else None

    def cost(self, usage: Usage, tier: dict[str, str], at: datetime | None = None) -> float | None:
        """Return US dollars. `tier` names the service tier, if the server reported a special one."""
        if self.found is None:
            return None
        from genai_prices import Usage as Counts

        provider, model = self.found
        if tier and not any(variant.when == tier for variant in model.price_variants or ()):
            return None
        counts = Counts(
            input_tokens=usage.input + usage.cache_read + usage.cache_write,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.output,
        )
        try:
            return float(
                model.calc_price(counts, provider, genai_request_timestamp=at, price_context=tier).total_price
            )
        except ValueError:  # priced by units that a reply does not report
            return None

    @cached_property
    def price(self) -> Price | None:
        return self._highest_price({})

    @cached_property
    def fast_price(self) -> Price | None:
        variants = self.found[1].price_variants if self.found else None
        prices = [self._highest_price(dict(variant.when)) for variant in variants or ()]
        return _dearest([self.price, *prices])

    def _highest_price(self, tier: dict[str, str]) -> Price | None:
        """The list has prices for the night and for dates to come, and a process may live to see those."""
        if self.found is None:
            return None
        now = datetime.now(UTC)
        hours = [now + timedelta(days, hours=hour) for days in (0, 3650) for hour in range(24)]
        one_for_each = {id(self.found[1].get_prices(hour)): hour for hour in hours}
        prices = [self._price_at(hour, tier) for hour in one_for_each.values()]
        return _dearest(prices)

    def _price_at(self, at: datetime, tier: dict[str, str]) -> Price | None:
        """Long requests cost more for each token, so the rates are those of one that is past every step."""
        many = 10 * 1_000_000
        plain = self.cost(Usage(input=many), tier, at)
        cached = self.cost(Usage(cache_write=many), tier, at)
        answered = self.cost(Usage(input=many, output=many), tier, at)
        if plain is None or cached is None or answered is None:
            return None
        return Price(input=plain / 10, cache_write=cached / 10, output=round(answered - plain, 9) / 10)

    def tool_cost(self, tool: str, uses: int) -> float:
        """Return US dollars, which are 0 if the list has no price for the tool."""
        if self.found is None or tool not in _TOOL_UNITS:
            return 0.0
        from genai_prices import Usage as Counts

        provider, model = self.found
        counts = Counts(**{_TOOL_UNITS[tool]: uses})
        return float(model.calc_price(counts, provider).total_price)


def _dearest(prices: list[Price | None]) -> Price | None:
    if not (known := [price for price in prices if price is not None]):
        return None
    return Price(
        input=max(price.input for price in known),
        cache_write=max(price.cache_write or 0 for price in known),
        output=max(price.output for price in known),
    )


def cost_of_reply(
    usage: Usage, reader: ReplyReader, price: Price | None, listing: Listing, tool_prices: Mapping[str, float]
) -> float | None:
    """The host's price outranks what the server says that it billed, which outranks the price list."""
    if price is None and reader.billed is not None:
        return reader.billed
    cost = cost_at(price, usage) if price else listing.cost(usage, reader.tier)
    if cost is None:
        return None
    for tool, uses in reader.tool_uses.items():
        cost += listing.tool_cost(tool, uses) or tool_prices.get(tool, 0.0) * uses
    return cost


_listings: dict[tuple[str, str, str], Listing] = {}


async def find_listing(vendor: str, model_id: str, base_url: str) -> Listing:
    key = (vendor, model_id, base_url)
    listing = _listings.get(key)
    if listing is None:
        listing = await load_in_thread(lambda: _look_up(*key))
        if len(_listings) >= _MAX_LISTINGS:
            _listings.clear()
        _listings[key] = listing
    return listing


def _look_up(vendor: str, model_id: str, base_url: str) -> Listing:
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    try:
        provider = snapshot.find_provider(None, None, base_url)
    except LookupError:
        # An unknown server that offers the vendor's model is a gateway, unless the weights are open.
        if not vendor or (vendor == "openai" and "gpt-oss" in model_id):
            return Listing()
        provider = None
    try:
        provider = provider or snapshot.find_provider(None, vendor, None)
        return Listing(snapshot.find_provider_model(model_id, provider, None, None))
    except LookupError:
        # The list lacks some Mythos models. Each "shares" the specifications and pricing of its Fable:
        # https://platform.claude.com/docs/en/models/fable-5/overview
        if "claude-mythos-" in model_id:
            return _look_up(vendor, model_id.replace("claude-mythos-", "claude-fable-"), base_url)
        return Listing()
