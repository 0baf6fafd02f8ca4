"""A user's program that prints, as JSON, how each of its calls into the framework changed its global state.

Run it as `host.py <scenario>`. It sets that state to values of its own first, so that a reset to a default shows too.
"""

import csv
import gc
import hashlib
import json
import logging
import os
import pickle
import random
import signal
import sys
import threading
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

changes = {}


def digest(value):
    return hashlib.sha256(pickle.dumps(value)).hexdigest()[:8]


def python_state():
    yield "csv", csv.field_size_limit()
    loggers = {"root": logging.root, **logging.root.manager.loggerDict}
    for name, logger in loggers.items():
        if isinstance(logger, logging.Logger):
            # A NullHandler is how a library stays silent.
            handlers = [(id(each), each.level, id(each.formatter)) for each in logger.handlers if not is_null(each)]
            if (settings := (logger.level, handlers, logger.disabled, logger.filters)) != (0, [], False, []):
                yield f"logger {name}", (*settings, logger.propagate)
    yield "logging", (logging.root.manager.disable, logging.getLoggerClass(), logging.getLogRecordFactory())
    yield from ((f"warning filter {each}", True) for each in warnings.filters)
    yield "showwarning", (warnings.showwarning, warnings.formatwarning)
    yield from ((f"signal {number}", signal.getsignal(number)) for number in signal.valid_signals())
    yield "sys.path", sys.path
    yield "stubbed modules", sorted(name for name, module in sys.modules.items() if module is None)
    yield (
        "hooks and streams",
        (sys.excepthook, sys.unraisablehook, threading.excepthook, id(sys.stdout), id(sys.stderr)),
    )
    yield from ((f"variable {name}", digest(value)) for name, value in os.environ.items())
    yield "folder", Path.cwd()
    yield "gc", (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count())
    yield "random", digest(random.getstate())
    yield from ((f"thread {thread.name}", True) for thread in threading.enumerate())


def is_null(handler):
    return isinstance(handler, logging.NullHandler)


def numpy_state():
    import numpy

    yield "numpy", (digest(numpy.random.get_state()), numpy.geterr(), numpy.get_printoptions())


def xgboost_state():
    import xgboost

    yield "xgboost", xgboost.get_config()


def torch_state():
    import torch
    from mmengine import registry
    from mmengine.logging import MessageHub, MMLogger

    yield "torch generator", digest(torch.get_rng_state().tolist())
    yield "torch threads", (torch.get_num_threads(), torch.get_num_interop_threads())
    yield "torch modes", (torch.are_deterministic_algorithms_enabled(), torch.is_grad_enabled())
    yield "cudnn", (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark)
    for kind in (registry.DefaultScope, MMLogger, MessageHub):
        yield kind.__name__, list(kind._instance_dict)
    for found in vars(registry).values():
        if isinstance(found, registry.Registry):
            yield from ((f"registered {found.name} {name}", kind) for name, kind in found.module_dict.items())
            yield f"children of {found.name}", list(found.children)


def hydra_state():
    from hydra._internal.sources_registry import SourcesRegistry
    from hydra.core.config_store import ConfigStore
    from hydra.core.global_hydra import GlobalHydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.utils import JobRuntime
    from hydra.version import VersionBase
    from omegaconf.basecontainer import BaseContainer

    yield from ((f"resolver {name}", resolver) for name, resolver in BaseContainer._resolvers.items())
    yield from ((f"config source {name}", source) for name, source in SourcesRegistry.instance().types.items())
    yield "stored configs", digest(repr(ConfigStore.instance().repo))
    yield "hydra", (id(GlobalHydra.instance().hydra), id(HydraConfig.instance().cfg))
    yield "hydra's job and version", (JobRuntime.instance().conf, VersionBase.instance().version_base)


@contextmanager
def watched(call, *states):
    def snapshot():
        return {name: repr(value) for state in (python_state, *states) for name, value in state()}

    before = snapshot()
    yield
    after = snapshot()
    names = sorted(name for name in before | after if before.get(name) != after.get(name))
    changes[call] = {name: [before.get(name), after.get(name)] for name in names}


def imports():
    with watched("import framework"):
        import framework
    import mmengine, pyarrow, scipy.sparse, xgboost  # noqa: E401, F401, I001  What these do on import is their affair.

    with watched("import the rest", numpy_state, xgboost_state):
        import framework.embedded.xgboost
        import framework.tables

        [getattr(framework, name) for name in framework.__all__]


def boosting(*states):
    import mmengine, numpy, pyarrow, xgboost  # noqa: E401, F401, I001

    import framework
    from framework.embedded.xgboost import train

    states = (numpy_state, xgboost_state, *states)
    xgboost.set_config(verbosity=0)
    rows = xgboost.DMatrix(numpy.eye(8), numpy.arange(8), feature_names=list("abcdefgh"))
    call = {"evals": [(rows, "valid")], "verbose_eval": False, "storage_url": "runs", "run_name": "a"}
    settings = {"publishing": "registry", "model.name": "m", "custom_imports": "json"}
    with watched("train", *states):
        train({"subsample": 0.5}, rows, 2, **call, settings=settings)
    with watched("resume", *states):
        train({"subsample": 0.5}, rows, 4, **call)
    with watched("refusal", *states), suppress(framework.ConfigError):
        train({"subsample": 0.6}, rows, 4, **call)
        raise AssertionError("other parameters must be refused")
    with watched("load and predict", *states):
        framework.load("runs/a").predict(pyarrow.table({name: [1.0] for name in "abcdefgh"}))
    table = pyarrow.table({"x": range(100), "y": [0, 1] * 50})
    with watched("train on a table", *states):
        framework.train(table, {**settings, "model.name": "t", "data.label": "y", "trainer.rounds": 2})
    with watched("refusal of a table", *states), suppress(framework.ConfigError):
        framework.train(table, {"data.label": "z"})
        raise AssertionError("a missing label must be refused")


def hydra_app():
    import hydra
    from omegaconf import OmegaConf

    @hydra.main(version_base="1.2", config_path=None)
    def main(config):
        for name in ("now", "sagemaker"):  # one of Hydra's names, and one of ours
            OmegaConf.register_new_resolver(name, lambda: "the host's", replace=True)
        boosting(hydra_state)

    main()


def hydra_later():
    """Hydra sets itself up at its first use, which is ours here. The program's own use must still work."""
    boosting()
    import hydra

    Path("mine.yaml").write_text("answer: ${oc.decode:'42'}")
    with hydra.initialize_config_dir(str(Path.cwd()), version_base=None):
        assert hydra.compose("mine").answer == 42


def runner():
    import mmcv.cnn, numpy, pyarrow, torch  # noqa: E401, F401, I001
    from mmengine.config import Config
    from mmengine.runner import Runner

    def build():
        config = Config.fromfile("tagger_config.py")
        config.merge_from_dict({"work_dir": "work", "log_level": "ERROR", "default_scope": "mmengine"})
        return Runner.from_cfg(config)

    build().train()  # what MMEngine sets and imports for itself is then in place
    states = (numpy_state, torch_state)
    with watched("import", *states):
        import framework
        from framework.embedded.mmengine import DurableHook

    for call in ("train", "restore"):
        durable = build()
        durable.register_hook(DurableHook("runs", "a", {"publishing": "registry", "gate.conditions": []}))
        torch.set_num_threads(2)
        torch.backends.cudnn.benchmark = True
        with watched(call, *states):
            durable.train()
    with watched("load and predict", *states):
        framework.load("runs/a").predict("pictures/*.png")
    with watched("load the built-in classifier", *states):
        framework.load("runs/built-in").predict("pictures/*.png")


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    warnings.simplefilter("error", BytesWarning)
    signal.signal(signal.SIGTERM, lambda *_: None)
    gc.set_threshold(900)
    globals()[sys.argv.pop()]()
    Path("changes.json").write_text(json.dumps(changes))
