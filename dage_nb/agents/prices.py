"""Estimates what a reply cost, from the public price lists. Needs the `api` extra."""

from contextlib import suppress

from genai_prices import Usage, calc_price


class PriceList:
    """The prices of one model at one address."""

    def __init__(self, model: str, url: str | None, provider: str) -> None:
        self._model = model
        self._provider: str | None = None  # stays so if the price is unknown
        # Looking is slow, so it is done once. The address says more than the name.
        with suppress(LookupError):
            self._provider = calc_price(Usage(), model, provider_id=provider).provider.id
        if url:
            with suppress(LookupError):
                self._provider = calc_price(Usage(), model, provider_api_url=url).provider.id

    def cost_usd(self, input_tokens: int, output_tokens: int, cache_reads: int) -> float | None:
        """`input_tokens` includes `cache_reads`."""
        if not self._provider:
            return None
        usage = Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=min(cache_reads, input_tokens),
        )
        return float(calc_price(usage, self._model, provider_id=self._provider).total_price)
