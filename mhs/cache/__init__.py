"""An HTTP cache in a folder that several processes share.

`policy` and `answers` decide, as pure functions. `store` keeps the entries. `Cache` joins the two.
"""

from mhs.cache.answers import Hit
from mhs.cache.bodies import BodyFile
from mhs.cache.facade import Cache
from mhs.cache.handover import Handover
from mhs.cache.miss import Miss, ResponseAction
from mhs.cache.query import Query, separates_copies

__all__ = [
    "BodyFile",
    "Cache",
    "Handover",
    "Hit",
    "Miss",
    "Query",
    "ResponseAction",
    "separates_copies",
]
