"""Settings of the recommenders."""

from pydantic import Field

from chaml_core.settings import Settings


class DinConfig(Settings):
    """The paper's Deep Interest Network (section 3.1, appendix A.1.2)."""

    width: int = Field(default=50, ge=2, description="Width of the place, category and hour vectors (d).")
    attention_width: int = Field(default=50, ge=1, description="Hidden units of the attention (Eq. 3).")
    hidden: int = Field(default=300, ge=1, description="Units in each hidden layer of the output (Eq. 4).")
    history: int = Field(default=10, ge=1, description="Latest visits that are read.")
    distance: bool = Field(default=True, description="Add the user-place distance to every record (Eq. 7).")
    dropout: float = Field(default=0.0, ge=0, lt=1, description="Dropout; the authors' code uses 0.5.")
    support_samples: int = Field(default=2, ge=1, description="Support samples drawn for each user of a task.")
    query_samples: int = Field(default=3, ge=1, description="Query samples drawn for each user of a task.")


class RelationalConfig(Settings):
    """The default recommender, which reads only relations between a user, a moment and a place."""

    hidden: int = Field(default=128, ge=4, description="Units in the first hidden layer; the second has half.")
    heads: int = Field(default=8, ge=0, description="Heads of the attention over the history; 0 turns it off.")
    category_width: int = Field(default=8, ge=0, description="Width of the category vectors, shared by all cities.")
    vector_width: int = Field(default=0, ge=0, description="Width of NeuMF vectors to take cosines of; 0 for none.")
    history: int = Field(default=256, ge=1, description="Latest visits that are read.")
    dropout: float = Field(default=0.0, ge=0, lt=1, description="Dropout on the first hidden layer.")
    candidates: int = Field(default=32, ge=2, description="Places in each training list, the answer included.")
    episodes: int = Field(default=72, ge=1, description="Episodes (a cut and a share of the users) of each city.")
    support_requests: int = Field(default=64, ge=1, description="Most support requests in a task.")
    query_requests: int = Field(default=256, ge=1, description="Most query requests in a task.")
