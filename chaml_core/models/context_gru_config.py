"""Settings of `context-gru`, apart from the network so that a config loads without PyTorch."""

from typing import Literal

from pydantic import Field

from chaml_core.settings import Settings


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
