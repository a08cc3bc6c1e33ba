"""Tree search, batched over roots."""

from lzero_ext.search.searcher import Searcher, SearchResult

__all__ = ["SearchResult", "Searcher"]
