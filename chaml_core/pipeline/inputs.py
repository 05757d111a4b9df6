"""What tasks and flows need to describe a run's input. They never import the reader itself."""

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.controls import controls_of
from chaml_core.ingest.sources import LIST_SUFFIX, given_paths, source_files

__all__ = ["LIST_SUFFIX", "ReadConfig", "controls_of", "given_paths", "source_files"]
