"""One of the processes that answer."""

import gc
import multiprocessing
import signal
import sys
import threading
from multiprocessing.process import BaseProcess

import torch
from fastapi import FastAPI

from chaml.flows.server.app import make_app
from chaml.flows.server.current_model import CurrentModel
from chaml.flows.server.workspace import Workspace

REFRESH_SECONDS = 0.5


def start() -> FastAPI:
    """uvicorn calls this, and takes connections once it has returned."""
    torch.set_num_threads(1)  # `one_thread` restores what it found, which must not differ between threads
    # A request gives up the interpreter's lock at every tensor operation, and a busy thread keeps it for this long.
    sys.setswitchinterval(0.0005)
    gc.freeze()  # a full collection over the imported modules would stall a request by a tenth of a second
    workspace = Workspace.inherited()
    metrics = workspace.open_metrics()
    current = CurrentModel(workspace.snapshots(), metrics)
    threading.Thread(target=_watch, args=(current, multiprocessing.parent_process()), daemon=True).start()
    return make_app(current, workspace.limits(), metrics)


def _watch(current: CurrentModel, supervisor: BaseProcess) -> None:
    while supervisor.is_alive():
        current.refresh()
        supervisor.join(REFRESH_SECONDS)
    signal.raise_signal(signal.SIGTERM)  # the supervisor was killed, and nothing else would free the port
