"""Tree search, batched over roots."""

from lzero_ext.search.imagination import Forecast
from lzero_ext.search.lookahead import Plan
from lzero_ext.search.searcher import Searcher, SearchResult
from lzero_ext.search.world import LatentWorld

__all__ = ["Forecast", "LatentWorld", "Plan", "SearchResult", "Searcher"]
