"""Tree search, batched over roots."""

from lzero_ext.search.lookahead import Plan
from lzero_ext.search.searcher import Searcher, SearchResult

__all__ = ["Plan", "SearchResult", "Searcher"]
