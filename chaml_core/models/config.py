"""Settings of the recommenders."""

from typing import Literal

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


class SequenceConfig(Settings):
    """What the baselines of Table 2 have in common."""

    vector_width: int = Field(default=50, ge=2, description="Width of the frozen place vectors.")
    history: int = Field(default=10, ge=1, description="Latest visits that are read.")
    support_samples: int = Field(default=2, ge=1, description="Support samples drawn for each user of a task.")
    query_samples: int = Field(default=3, ge=1, description="Query samples drawn for each user of a task.")


class NeumfConfig(SequenceConfig):
    """Neural matrix factorisation (He et al., WWW 2017)."""

    category_width: int = Field(default=50, ge=1, description="Width of the category vectors.")
    width: int = Field(default=32, ge=4, description="Width of the MLP's user, place and first layer; it halves twice.")


class HgnConfig(SequenceConfig):
    """The hierarchical gating network (Ma, Kang and Liu, KDD 2019)."""

    history: int = Field(default=5, ge=1, description="Latest visits that are read (L).")
    category_width: int = Field(default=50, ge=1, description="Width of the category vectors.")


class AtstLstmConfig(SequenceConfig):
    """The attention-based spatiotemporal LSTM (Huang et al., 2019)."""

    category_width: int = Field(default=50, ge=1, description="Width of the category vectors.")
    width: int = Field(default=100, ge=1, description="Width of the LSTM and of the user vector (d).")
    dropout: float = Field(default=0.2, ge=0, lt=1, description="Dropout on the LSTM's input and output.")


class PlsplConfig(SequenceConfig):
    """Personalised long- and short-term preference learning (Wu et al., 2020)."""

    category_width: int = Field(default=100, ge=1, description="Width of the category vectors.")
    hour_width: int = Field(default=20, ge=1, description="Width of the hour vectors.")
    user_width: int = Field(default=50, ge=1, description="Width of the user vector.")
    width: int = Field(default=128, ge=1, description="Width of the two LSTMs.")


class ImtlConfig(SequenceConfig):
    """Interactive multi-task learning (Zhang et al., IJCAI 2020)."""

    width: int = Field(default=120, ge=1, description="Width of every learned vector, and of the LSTMs.")
    layers: int = Field(default=1, ge=1, description="LSTM layers in each channel; the authors' code has 3.")
    dropout: float = Field(default=0.1, ge=0, lt=1, description="Dropout on each LSTM layer's output.")
    activity_weight: float = Field(default=0.4, ge=0, description="Weight of the category task in the loss.")


class ContextGruConfig(Settings):
    """The context-aware GRU of Mizrachi and Levin (2019) as a recommender of next places."""

    form: Literal["tokens-concat", "tokens-multiply", "steps-concat", "steps-multiply"] = Field(
        default="tokens-concat", description="Where the request's context enters, and how features merge with a place."
    )
    width: int = Field(default=50, ge=2, description="Width of the place vectors and of every feature's embedding.")
    hidden: int = Field(default=64, ge=1, description="Units in each GRU layer, and in the decoder.")
    layers: int = Field(default=1, ge=1, description="GRU layers.")
    history: int = Field(default=10, ge=1, description="Latest visits that are read.")
    dropout: float = Field(default=0.0, ge=0, lt=1, description="Dropout on each layer's input and on the last state.")
    support_samples: int = Field(default=2, ge=1, description="Support samples drawn for each user of a task.")
    query_samples: int = Field(default=3, ge=1, description="Query samples drawn for each user of a task.")
