"""`agd train`: read and encode the data, fit, save and report."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agd.cli import saving
from agd.cli.fitting import TimedFit, run_fit
from agd.cli.options import CommandOptions
from agd.cli.output import notice, show
from agd.cli.report import data_summary, figure
from agd.data import preparing
from agd.data.dataset import Dataset
from agd.data.encoding.encoding import DataShape, Encoding
from agd.data.examples.examples import Examples
from agd.data.examples.options import ReadOptions
from agd.data.examples.reading import read_file
from agd.data.examples.schema import Schema
from agd.data.files import patterns
from agd.data.names import counted
from agd.data.source import Source
from agd.extras import needing_extra
from agd.model.model import Model, load
from agd.nn import backends
from agd.training import methods, warm_start
from agd.training.search.space import SearchSpace


class Preparation(NamedTuple):
    """The data ready for a fit, and what was made of it: as an object, and as lines."""

    space: SearchSpace
    dataset: Dataset
    report: dict[str, Any]
    lines: list[str]


def run(options: CommandOptions) -> int:
    _check(options)
    init = None if options.init is None else load(options.init)
    with ExitStack() as stack:
        space, dataset, report, lines = prepare(options, init, stack)
        if options.dry_run:
            show(report, lines, options.json)
            return 0
        if options.output is None:
            saving.check_beside(options.reading.data)
        notice(*lines)
        passed = {name: getattr(options, name) for name in ("loss", "method", "max_time", "checkpoint")}
        fit = run_fit(space, dataset, init=init, **passed)
        _deliver(options, fit, report)
        return fit.exit_status


def prepare(options: CommandOptions, init: Model | None, stack: ExitStack) -> Preparation:
    """Read and encode the data. What Dask holds of it is freed as `stack` ends."""
    read = _reader(options, stack)
    reading = options.reading
    schema = None if init is None else Schema(init._encoding, init._shape)
    if schema is not None:
        schema.refuse_changes(reading, str(options.init))
    examples = read(reading, schema)
    stack.enter_context(closing(examples.source))
    if examples.classify and options.loss:
        raise ValueError(f"--loss is for numbers, but {examples.targets[0].place} is taken as classes")
    validation_lines: list[str] = []

    def read_validation(encoding: Encoding, shape: DataShape) -> Source:
        path = str(options.validation)
        of_validation = replace(reading, data=path, labels=options.validation_labels, group=(), gradient=())
        found = read(of_validation, Schema(encoding, shape))
        validation_lines.append(f"Read {counted(found.source.shape[0], 'row')} to validate on from {path}.")
        validation_lines.extend(f"  {note}" for note in found.notes)
        return stack.enter_context(closing(found.source))

    with examples.locating:
        dataset = preparing.encoded(
            examples.source,
            examples.classify,
            validation=None if options.validation is None else read_validation,
            seed=options.seed,
            known=None if init is None else (init._encoding, init._shape),
            columns=examples.columns,
            hints=examples.hints,
            loss=options.loss,
            checkpointed=options.checkpoint is not None,
        )
    space = SearchSpace.of(dataset.shape, options.hidden)
    # These refuse layers that do not fit, and too many weights, before anything is said.
    if init is None:
        space.networks(dataset.rows)
    else:
        warm_start.check_space(init, space)
    report, lines = data_summary.summarise(examples, dataset, reading.data, options.init)
    return Preparation(space, dataset, report, lines + validation_lines)


def _check(options: CommandOptions) -> None:
    """Refuse what can be refused before any data is read."""
    saving.check_outputs(options)
    if options.plot is not None:
        figure.check_plot(options.plot)
    # On a cluster the GPUs are the workers'.
    if options.reading.device != "cpu" and options.reading.scheduler is None:
        backends.choose(options.reading.device, np.zeros((1, 1), dtype=np.float32))


def _reader(options: CommandOptions, stack: ExitStack) -> Callable[[ReadOptions, Schema | None], Examples]:
    """Return the reader of one file, or Dask's for a pattern of files or a cluster."""
    if options.reading.scheduler is None and not patterns.is_pattern(options.reading.data):
        return read_file
    with needing_extra("dask", "--scheduler or a pattern of files"):
        from agd.cli.cluster import connected
        from agd.distributed.files import read_files, table_files
    methods.named(options.method, is_local=False)
    # Mistakes are found before the wait for a connection.
    table_files(options.reading)
    stack.enter_context(connected(options.reading.scheduler))
    return read_files


def _deliver(options: CommandOptions, fit: TimedFit, data_report: dict[str, Any]) -> None:
    """Save, score, report and draw. The model is saved first, so that no later fault can lose it."""
    model = fit.fitted.model
    output = options.output
    if output is None:
        output = saving.save_beside(options.reading.data, model)
    else:
        model.save(output)
    report, lines = fit.report()
    show({**data_report, **report, "model": output}, [*lines, f"Saved the model to {output}"], options.json)
    if options.plot is not None:
        figure.save_plot(options.plot, model, fit.comparison, list(report["targets"]))
        drawn, rows = len(fit.comparison.true), int(fit.comparison.tally.weight)
        sample = f", with {drawn:,} of the {rows:,} predictions" if drawn < rows else ""
        notice(f"Drew the fit in {options.plot}{sample}")
