"""Settings of the default recommender."""

from pydantic import Field

from chaml_core.runtime.settings import Settings


class RelationalConfig(Settings):
    """The default recommender, which reads only relations between a user, a moment and a place."""

    hidden: int = Field(default=128, ge=4, description="Units in the first hidden layer; the second has half.")
    heads: int = Field(default=8, ge=0, description="Heads of the attention over the history; 0 turns it off.")
    category_width: int = Field(default=8, ge=0, description="Width of the category vectors, shared by all cities.")
    vector_width: int = Field(default=0, ge=0, description="Width of NeuMF vectors to take cosines of; 0 for none.")
    history: int = Field(default=256, ge=1, description="Latest visits that are read.")
    dropout: float = Field(default=0.0, ge=0, lt=1, description="Dropout on the first hidden layer.")
    feature_dropout: float = Field(
        default=0.2, ge=0, lt=1, description="Share of a training request's features that is hidden."
    )
    position_prior: bool = Field(
        default=True, description="Add to each score how well the place's distance fits the user's position."
    )
    candidates: int = Field(default=32, ge=2, description="Places in each training list, the answer included.")
    episodes: int = Field(default=72, ge=1, description="Most episodes (a cut and a share of the users) of a city.")
    day_zero_share: float = Field(
        default=0.125,
        ge=0,
        le=1,
        description="Further episodes in which few users or none are counted, as a share.",
    )
    support_requests: int = Field(default=64, ge=1, description="Most support requests in a task.")
    query_requests: int = Field(default=256, ge=1, description="Most query requests in a task.")
    newcomer_weight: float = Field(
        default=3, ge=0, description="How much a user's first request in a city counts. With 0, a rule ranks those."
    )
    discovery_weight: float = Field(
        default=0.5, ge=0, description="Weight of a second loss, for first visits among the places new to the user."
    )
